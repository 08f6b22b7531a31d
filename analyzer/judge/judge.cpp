#include "judge/judge.h"

#include "graph/gaps.h"
#include "judge/findings.h"
#include "rules/evidence.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

namespace ddplint {
namespace {

constexpr std::pair kNewestTestedTorch{2, 16};

std::vector<Note> notesOf(const Graph &graph, const std::vector<Remark> &remarks) {
  std::vector<Note> notes;
  notes.reserve(remarks.size());
  for (const Remark &remark : remarks)
    notes.push_back({placeOf(graph, remark.stack, Pointer::Pick::user), remark.message});
  return notes;
}

std::int64_t numberOf(const Graph &graph, const Failure &failure, std::size_t position) {
  const std::int64_t number = graph.steps[failure.witness[position][0]].number;
  return number > 0 ? number : static_cast<std::int64_t>(position) + 1;
}

/// The step in which the user sees the failure.
std::int64_t stepOf(const Graph &graph, const Failure &failure) {
  if (failure.witness.empty())
    return 0;
  const auto events = graph.executions[graph.steps[failure.step()].execution].events.size();
  const bool at_next_forward = static_cast<std::size_t>(failure.event) == events;
  return numberOf(graph, failure, failure.witness.size() - 1) + (at_next_forward ? 1 : 0);
}

std::vector<WitnessStep> witnessOf(const Graph &graph, const Failure &failure) {
  std::vector<WitnessStep> witness;
  for (std::size_t position = 0; position < failure.witness.size(); ++position)
    for (int rank = 0; rank < std::ssize(graph.world.ranks); ++rank) {
      WitnessStep step{numberOf(graph, failure, position), graph.world.ranks[rank]};
      for (const Choice &choice : graph.steps[failure.witness[position][rank]].choices)
        if (choice.source != Choice::Source::exchange)
          step.choices.push_back(
              {placeOf(graph, choice.site), choice.source, choice.evidence, choice.outcome});
      if (!step.choices.empty())
        witness.push_back(std::move(step));
    }
  return witness;
}

ReportedVerdict reportVerdict(const Evidence &evidence, Setting setting) {
  const Analysis &analysis = evidence.analysis;
  const Verdict &verdict = analysis.verdict(setting);
  ReportedVerdict reported{.setting = setting,
                           .result = verdict.result,
                           .untrained = evidence.untrained(setting).size(),
                           .limits = notesOf(analysis.graph, verdict.limits)};
  for (const Failure &failure : verdict.failures)
    if (!llvm::is_contained(reported.failures, failure.kind))
      reported.failures.push_back(failure.kind);
  if (!verdict.failures.empty()) {
    reported.step = stepOf(analysis.graph, verdict.failures.front());
    if (const Id step = verdict.failures.front().step(); step != kNone)
      reported.epoch = analysis.graph.steps[step].epoch;
    reported.witness = witnessOf(analysis.graph, verdict.failures.front());
  }
  return reported;
}

/// DDP's rules can change with any release.
bool isNewerThanTested(llvm::StringRef torch_version) {
  std::pair<int, int> version;
  const bool is_version = !torch_version.consumeInteger(10, version.first) &&
                          torch_version.consume_front(".") &&
                          !torch_version.consumeInteger(10, version.second);
  return is_version && version > kNewestTestedTorch;
}

} // namespace

TargetReport buildReport(std::string target, const Graph &graph, Setting setting) {
  return buildReport(std::move(target), analyse(graph), setting);
}

TargetReport buildReport(std::string target, const Analysis &analysis, Setting setting) {
  const Graph &graph = analysis.graph;
  Evidence evidence(analysis);
  const bool is_script = graph.front_end == Graph::FrontEnd::script;
  TargetReport report{.target = std::move(target),
                      .setting = is_script ? graph.wrappers.front().setting : setting,
                      .strategy = strategyOf(graph),
                      .findings = collectFindings(evidence),
                      .caveats = notesOf(graph, caveatsOf(graph)),
                      .every_path = graph.front_end == Graph::FrontEnd::torchscript,
                      .steps_run = graph.steps.size(),
                      .executions = graph.executions.size(),
                      .world = graph.world};
  if (is_script)
    report.coverage = graph.coverage;
  if (isNewerThanTested(graph.torch_version))
    report.caveats.push_back(
        {.message =
             "torch " + graph.torch_version +
             " is newer than any that ddplint was compared with; `ddplint verify` asks its DDP"});
  for (const Setting each : kSettings)
    report.verdicts.push_back(reportVerdict(evidence, each));
  for (const Step &step : graph.steps)
    report.last_step = std::max(report.last_step, step.number);

  const Verdict &plain = analysis.verdict(Setting::plain);
  const bool gave_up = !limitsOf(graph).empty();
  const bool never_ran =
      !plain.failures.empty() && plain.failures[0].kind == Failure::Kind::refused;
  for (const Id id : graph.wrappers.front().parameters) {
    Gradient gradient = analysis.usage.gradient[id];
    // "Always" and "never" are claims about the steps that were not explored, too.
    // FSDP1 gives one gradient to all the parameters of a unit.
    if (never_ran || report.strategy == Strategy::fsdp1 ||
        (gave_up && gradient != Gradient::sometimes))
      gradient = Gradient::unknown;
    report.parameters.push_back(
        {graph.parameters[id].name, static_cast<Id>(report.parameters.size()), gradient});
  }

  const auto rank = [&](const Finding &finding) {
    return std::pair(!report.appliesToJob(finding), finding.severity);
  };
  llvm::stable_sort(report.findings,
                    [&](const auto &a, const auto &b) { return rank(a) < rank(b); });
  return report;
}

} // namespace ddplint
