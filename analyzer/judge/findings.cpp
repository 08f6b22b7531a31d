#include "judge/findings.h"

#include "rules/evidence.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace ddplint {
namespace {

constexpr std::size_t kMaxNotes = 4;
constexpr const char *kUnexplained = "unexplained-failure";

std::string inflect(std::string_view pattern, const std::vector<ReportedParameter> &parameters) {
  const bool one = parameters.size() == 1;
  std::string text;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const std::size_t bar = pattern.find('|', at);
    const std::size_t end = pattern.find(']', at);
    if (pattern.substr(at, 2) == "{}") {
      text +=
          one ? "`" + parameters[0].name + "`" : std::to_string(parameters.size()) + " parameters";
      ++at;
    } else if (pattern[at] == '[' && bar < end && end != std::string_view::npos) {
      text += one ? pattern.substr(at + 1, bar - at - 1) : pattern.substr(bar + 1, end - bar - 1);
      at = end;
    } else {
      text += pattern[at];
    }
  }
  return text;
}

class Collector {
public:
  explicit Collector(Evidence &evidence) : evidence_(evidence), graph_(evidence.graph) {}

  void inspect(Setting setting) {
    for (const Rule &rule : allRules())
      if (rule.inspect != nullptr)
        rule.inspect(evidence_, setting, [&](const Diagnosis &diagnosis, Id parameter) {
          merge(rule.name, diagnosis,
                {.setting = setting,
                 .culprit = parameter == kNone ? std::nullopt : std::optional(Culprit{parameter})},
                diagnosis.severity, false);
        });
  }

  void add(const Symptom &symptom, Finding::Severity severity, bool doubtful = false) {
    for (const Rule &rule : allRules())
      if (const auto diagnosis = rule.diagnose ? rule.diagnose(evidence_, symptom) : std::nullopt)
        return merge(rule.name, *diagnosis, symptom, severity, doubtful);
    merge(kUnexplained,
          {.message = std::string("DDP fails with ") + name(symptom.failure->kind) +
                      ", for a reason that no rule recognises",
           .place = {symptom.failure->witness.empty() ? kNone : evidence_.backwardStack(symptom),
                     ""}},
          symptom, severity, doubtful);
  }

  std::vector<Finding> finish() {
    std::vector<Id> indices(graph_.parameters.size(), kNone);
    for (const Wrapper &wrapper : llvm::reverse(graph_.wrappers))
      for (std::size_t index = 0;
           index < wrapper.parameters.size() && wrapper.strategy == Strategy::ddp; ++index)
        indices[wrapper.parameters[index]] = static_cast<Id>(index);
    std::vector<Finding> findings;
    for (auto &[finding, parameters, doubtful] : drafts_) {
      std::set<std::string> named; // A parameter and its replacement share a name.
      for (const Id id : parameters)
        if (graph_.parameters[id].owner == Parameter::Owner::outside ||
            named.insert(graph_.parameters[id].name).second)
          finding.parameters.push_back(
              {graph_.parameters[id].name, indices[id], evidence_.analysis.usage.gradient[id]});
      finding.message = (doubtful ? "if one rank ever takes the other branch, " : "") +
                        inflect(finding.message, finding.parameters);
      findings.push_back(std::move(finding));
    }
    return findings;
  }

private:
  struct Draft {
    Finding finding;
    std::set<Id> parameters;
    bool doubtful = false;
  };

  void merge(const char *rule, const Diagnosis &diagnosis, const Symptom &symptom,
             Finding::Severity severity, bool doubtful) {
    const Place place = placeOf(graph_, diagnosis.place.stack, diagnosis.place.pick);
    const Place key = siteOf(graph_, diagnosis.merge_at) != nullptr
                          ? placeOf(graph_, diagnosis.merge_at, Pointer::Pick::user)
                          : place;
    const auto [entry, added] = positions_.try_emplace(
        {rule, severity, diagnosis.message, key.file, key.line}, drafts_.size());
    if (added)
      drafts_.push_back({.finding = {.rule = rule,
                                     .severity = severity,
                                     .message = diagnosis.message,
                                     .location = {place, diagnosis.place.text},
                                     .help = diagnosis.help,
                                     .cause = diagnosis.cause},
                         .doubtful = doubtful});
    Draft &draft = drafts_[entry->second];
    if (!llvm::is_contained(draft.finding.settings, symptom.setting))
      draft.finding.settings.push_back(symptom.setting);
    if (symptom.culprit)
      draft.parameters.insert(symptom.parameter());

    if (place.library)
      note(draft.finding, {ownLineOf(diagnosis, added), "your code gets there from here"});
    note(draft.finding, {place, diagnosis.place.text});
    if (const Frame *site = siteOf(graph_, diagnosis.place.stack);
        added && site != nullptr && graph_.files[site->file].is_transient)
      draft.finding.notes.push_back({{.text = site->text},
                                     "this is in line " + std::to_string(site->line) +
                                         " of a file that exists only while the job runs"});
    for (const Pointer &pointer : diagnosis.notes)
      if (siteOf(graph_, pointer.stack) != nullptr || pointer.stands_alone)
        note(draft.finding, {placeOf(graph_, pointer.stack, pointer.pick), pointer.text}, added,
             pointer.stands_alone);
  }

  /// A branch is recorded without its callers, so the notes' stacks may have to tell.
  Place ownLineOf(const Diagnosis &diagnosis, bool may_ask_notes) const {
    const auto is_own = [](const Place &place) { return !place.library && !place.file.empty(); };
    if (Place own = placeOf(graph_, diagnosis.place.stack, Pointer::Pick::user); is_own(own))
      return own;
    if (!may_ask_notes || llvm::any_of(diagnosis.notes, [&](const Pointer &each) {
          return is_own(placeOf(graph_, each.stack, each.pick));
        }))
      return {};
    for (const Pointer &each : diagnosis.notes)
      if (Place own = placeOf(graph_, each.stack, Pointer::Pick::user); is_own(own))
        return own;
    return {};
  }

  /// The first diagnosis says all that it has to say. Later ones only add lines not yet shown.
  static void note(Finding &finding, const Note &note, bool first = false,
                   bool stands_alone = false) {
    const auto repeats = [&](const Note &shown) {
      return shown.place.sameLine(note.place) &&
             (!first || !stands_alone || shown.message == note.message);
    };
    if (finding.notes.size() < kMaxNotes && (first || !note.place.file.empty()) &&
        !repeats(finding.location) && llvm::none_of(finding.notes, repeats))
      finding.notes.push_back(note);
  }

  Evidence &evidence_;
  const Graph &graph_;
  std::vector<Draft> drafts_;
  std::map<std::tuple<std::string, Finding::Severity, std::string, std::string, int>, std::size_t>
      positions_;
};

/// Then a test that never went the other way would need other data than the script has.
bool sawEveryBatch(const Graph &graph) {
  return graph.coverage.ended && graph.short_epochs.empty() &&
         llvm::none_of(graph.steps, [](const Step &step) { return step.skipped > 0; });
}

void addFailures(Collector &collector, Setting setting, const std::vector<Failure> &failures,
                 Finding::Severity severity) {
  const bool doubtful = severity != Finding::Severity::error;
  for (const Failure &failure : failures) {
    if (failure.culprits.empty())
      collector.add({.setting = setting, .failure = &failure}, severity, doubtful);
    for (const Culprit &culprit : failure.culprits)
      collector.add({.setting = setting, .failure = &failure, .culprit = culprit}, severity,
                    doubtful);
  }
}

} // namespace

Place placeOf(const Graph &graph, Id stack, Pointer::Pick pick) {
  const Frame *frame = siteOf(graph, stack);
  if (frame == nullptr)
    return {};
  const auto can_open = [&](Id id) { return !graph.files[graph.frames[id].file].is_transient; };
  const auto innermost = llvm::find_if(graph.stacks[stack], can_open);
  if (innermost == graph.stacks[stack].end())
    return {};
  frame = &graph.frames[*innermost];
  if (pick != Pointer::Pick::innermost)
    for (const Id id : graph.stacks[stack])
      if (!graph.files[graph.frames[id].file].library) {
        frame = &graph.frames[id];
        if (pick == Pointer::Pick::user)
          break;
      }
  const File &file = graph.files[frame->file];
  return {file.path, frame->line, frame->column, frame->end_column, frame->text, file.library};
}

std::vector<Finding> collectFindings(Evidence &evidence) {
  const Analysis &analysis = evidence.analysis;
  Collector collector(evidence);
  const auto doubt =
      sawEveryBatch(evidence.graph) ? Finding::Severity::advice : Finding::Severity::warning;
  for (const Setting setting : kSettings) {
    addFailures(collector, setting, analysis.verdict(setting).failures, Finding::Severity::error);
    addFailures(collector, setting, analysis.verdict(setting).doubtful, doubt);
    collector.inspect(setting);
  }
  return collector.finish();
}

} // namespace ddplint
