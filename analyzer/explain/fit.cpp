#include "explain/fit.h"

#include "explain/wording.h"
#include "report/text.h"
#include "rules/rule.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

#include <filesystem>

namespace ddplint::explain {
namespace {

using Outcome = Fit::Outcome;

void object(Fit &fit, Outcome outcome, std::string reason) {
  fit.outcome = std::max(fit.outcome, outcome);
  fit.notes.push_back(std::move(reason));
}

bool canShowAs(Failure::Kind kind, Symptom symptom) {
  switch (kind) {
  case Failure::Kind::unfinished_reduction:
    return symptom == Symptom::unfinished_reduction;
  case Failure::Kind::marked_twice:
    return symptom == Symptom::marked_twice;
  case Failure::Kind::graph_changed:
    return symptom == Symptom::graph_changed;
  case Failure::Kind::undefined_gradient:
    return symptom == Symptom::undefined_gradient;
  case Failure::Kind::gradient_layout:
    return symptom == Symptom::gradient_layout;
  case Failure::Kind::internal_assert:
    return symptom == Symptom::internal_assert;
  case Failure::Kind::refused:
    return symptom == Symptom::refused || symptom == Symptom::different_models;
  case Failure::Kind::rejected_call:
    return symptom == Symptom::rejected_call;
  case Failure::Kind::hang:
  case Failure::Kind::collective_mismatch:
    return isStall(symptom);
  default:
    return false;
  }
}

bool predicts(const ReportedVerdict &verdict, Symptom symptom) {
  return llvm::any_of(verdict.failures,
                      [&](Failure::Kind kind) { return canShowAs(kind, symptom); });
}

Setting likeliestSetting(const TargetReport &report, Symptom symptom) {
  for (const ReportedVerdict &verdict : report.verdicts)
    if (predicts(verdict, symptom))
      return verdict.setting;
  return report.setting;
}

/// Finds a logged name, which has a prefix such as `module.` if a trainer wrapped the model.
class NameTable {
public:
  explicit NameTable(const TargetReport &report) {
    for (const ReportedParameter &parameter : report.parameters)
      indices_[uncompiled(parameter.name)] = parameter.index;
  }

  Id find(const std::string &logged) const {
    const std::string plain = uncompiled(logged);
    for (llvm::StringRef name = plain; !name.empty(); name = name.split('.').second)
      if (const auto found = indices_.find(name); found != indices_.end())
        return found->second;
    return kNone;
  }

private:
  /// torch.compile puts `_orig_mod` into the name wherever it wraps a module.
  static std::string uncompiled(llvm::StringRef name) {
    llvm::SmallVector<llvm::StringRef> parts, kept;
    name.split(parts, '.');
    llvm::copy_if(parts, std::back_inserter(kept),
                  [](llvm::StringRef part) { return part != "_orig_mod"; });
    return llvm::join(kept, ".");
  }

  llvm::StringMap<Id> indices_;
};

/// The indices that the log mentions, by number or by name, and that the target has.
std::set<int> loggedIndices(const LogFacts &facts, Symptom symptom, Fit &fit) {
  const NameTable table(fit.report);
  std::set<int> indices;
  std::set<std::string> strangers, misplaced;
  const auto add = [&](const MissingGradients &list) {
    indices.insert(list.indices.begin(), list.indices.end());
    for (const std::string &name : list.names) {
      const Id index = table.find(name);
      if (index == kNone)
        strangers.insert(name);
      else if (list.indices.empty() || list.cut_short || llvm::is_contained(list.indices, index))
        indices.insert(index);
      else
        misplaced.insert(name);
    }
  };
  if (symptom == Symptom::unfinished_reduction)
    for (const auto &[rank, list] : facts.missing)
      add(list);
  if (symptom == Symptom::marked_twice)
    for (const auto &[index, name] : facts.marked_twice)
      add({{index}, name.empty() ? std::vector<std::string>{} : std::vector{name}});

  const std::size_t count = fit.report.parameters.size();
  const auto beyond = indices.lower_bound(static_cast<int>(count));
  if (beyond != indices.end())
    object(fit, Outcome::contradicted,
           "the log has index " + std::to_string(*indices.rbegin()) + ", but DDP registers " +
               counted(count, "parameter") + " for this target");
  indices.erase(beyond, indices.end());
  if (!strangers.empty())
    object(fit, Outcome::contradicted,
           "the log names parameters that DDP does not register for this target: " +
               someOf({strangers.begin(), strangers.end()}));
  if (!misplaced.empty())
    object(fit, Outcome::contradicted,
           "the log and the target have different indices for " +
               someOf({misplaced.begin(), misplaced.end()}));
  return indices;
}

/// Under DDP's default, a parameter that never gets a gradient is in every rank's list.
void checkOmissions(const LogFacts &facts, Fit &fit) {
  std::vector<std::string> omitted;
  for (const ReportedParameter &parameter : fit.report.parameters) {
    const auto omits = [&](const auto &entry) {
      const std::vector<int> &listed = entry.second.indices;
      return !listed.empty() && !entry.second.cut_short &&
             !std::binary_search(listed.begin(), listed.end(), parameter.index);
    };
    if (parameter.gradient == Gradient::never && llvm::any_of(facts.missing, omits))
      omitted.push_back(parameter.name);
  }
  if (!omitted.empty())
    object(fit, Outcome::contradicted,
           "these never get a gradient in the target, yet the log does not list them: " +
               someOf(omitted));
}

/// Names each logged parameter's cause, and returns the findings that do so.
std::vector<Finding> attribute(const std::set<int> &indices, Fit &fit) {
  std::map<int, const Finding *> causes; // Errors come before warnings, so the first is the best.
  for (const Finding &finding : fit.report.findings)
    for (const ReportedParameter &parameter : finding.parameters)
      if (indices.contains(parameter.index))
        causes.try_emplace(parameter.index, &finding);
  std::set<const Finding *> used;
  for (const int index : indices) {
    const auto cause = causes.find(index);
    fit.parameters.push_back({index, fit.report.parameters[index].name});
    if (cause != causes.end()) {
      fit.parameters.back().rule = cause->second->rule;
      used.insert(cause->second);
    }
  }
  std::vector<Finding> findings;
  findings.reserve(used.size());
  for (const Finding *finding : used)
    findings.push_back(*finding);
  return findings;
}

void checkUnattributed(Fit &fit) {
  std::vector<int> trained, others;
  for (const LoggedParameter &parameter : fit.parameters)
    if (parameter.rule.empty())
      (fit.report.parameters[parameter.index].gradient == Gradient::always ? trained : others)
          .push_back(parameter.index);
  if (!trained.empty())
    object(fit, Outcome::contradicted,
           "the log lists parameters that get a gradient in every step of the target: " +
               ranges(trained));
  if (!others.empty())
    object(fit, Outcome::unexplained, "the analysis has no cause for " + ranges(others));
}

bool pointsAt(const Finding &finding, const LogPlace &call) {
  const auto is_call = [&](const Note &note) {
    return note.place.line == call.line && !call.file.empty() &&
           std::filesystem::path(note.place.file).filename() ==
               std::filesystem::path(call.file).filename();
  };
  return is_call(finding.location) || llvm::any_of(finding.notes, is_call);
}

void suspectCollectives(const Diagnosis &diagnosis, Fit &fit) {
  std::vector<Finding> &findings = fit.report.findings;
  std::erase_if(findings,
                [](const Finding &finding) { return harmOf(finding.rule) != Harm::stall; });
  if (findings.empty())
    return object(
        fit, Outcome::unexplained,
        "the analysis finds no collective that differs between the ranks; the cause may lie "
        "outside the target, as in data loading, validation or the network");
  const auto is_confirmed = [&](const Finding &finding) {
    return llvm::any_of(diagnosis.calls,
                        [&](const LogPlace &call) { return pointsAt(finding, call); });
  };
  if (llvm::any_of(findings, is_confirmed)) {
    std::erase_if(findings, [&](const Finding &finding) { return !is_confirmed(finding); });
    fit.notes.emplace_back("a traceback in the log ends at a line that the analysis suspects");
  } else {
    fit.notes.emplace_back(
        "the analysis suspects the collective below; the log does not show the line");
  }
}

} // namespace

Fit fitLog(const LogFacts &facts, const Diagnosis &diagnosis, TargetReport report,
           bool setting_given) {
  const Symptom symptom = diagnosis.symptom;
  report.setting =
      facts.setting.value_or(setting_given ? report.setting : likeliestSetting(report, symptom));
  // That a parameter stays untrained, or that a flag is needless, crashes no job.
  std::erase_if(report.findings, [&](const Finding &finding) {
    return !report.appliesToJob(finding) || harmOf(finding.rule) == Harm::advice ||
           harmOf(finding.rule) == Harm::silent;
  });
  Fit fit{.report = std::move(report)};
  if (isStall(symptom)) {
    suspectCollectives(diagnosis, fit);
    return fit;
  }

  const std::set<int> indices = loggedIndices(facts, symptom, fit);
  std::vector<Finding> causes = attribute(indices, fit);
  if (symptom == Symptom::unfinished_reduction) {
    checkUnattributed(fit);
    if (fit.report.setting == Setting::plain)
      checkOmissions(facts, fit);
  }
  if (!causes.empty() || fit.outcome == Outcome::contradicted) {
    fit.report.findings = std::move(causes);
    if (symptom == Symptom::unfinished_reduction || fit.outcome == Outcome::contradicted)
      return fit;
  }

  const ReportedVerdict &verdict = fit.report.ownVerdict();
  // The analysis does not look for every error of the backend, of autograd or of sharding.
  const bool is_ddps_own = symptom <= Symptom::unfinished_reduction;
  if (!predicts(verdict, symptom))
    object(fit,
           is_ddps_own && verdict.result == Result::ok && fit.report.findings.empty()
               ? Outcome::contradicted
               : Outcome::unexplained,
           std::string("the analysis does not predict this error under ") + name(verdict.setting));
  else if (llvm::any_of(fit.parameters, [](const auto &each) { return each.rule.empty(); }))
    object(fit, Outcome::unexplained, "the analysis predicts this error, but for other parameters");
  return fit;
}

const char *name(Fit::Outcome outcome) {
  static constexpr std::array kNames{"explained", "unexplained", "contradicted"};
  return kNames.at(static_cast<std::size_t>(outcome));
}

} // namespace ddplint::explain
