#include "rules/evidence.h"

#include "flow/hooks.h"
#include "rules/frameworks.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

using Why = Culprit::Why;
using Change = ParameterChange::Kind;

/// `a`, `a.b` and `a.b.c` for `a.b.c`.
std::vector<llvm::StringRef> prefixesOf(llvm::StringRef name) {
  std::vector<llvm::StringRef> prefixes;
  for (std::size_t dot = name.find('.'); dot != llvm::StringRef::npos;
       dot = name.find('.', dot + 1))
    prefixes.push_back(name.take_front(dot));
  prefixes.push_back(name);
  return prefixes;
}

void forgetRunSegments(const Run &run, std::map<Id, const Segment *> &segments) {
  for (const Run &inner : run.inner) {
    segments.erase(inner.segment);
    forgetRunSegments(inner, segments);
  }
}

} // namespace

Evidence::Evidence(const Analysis &analysis)
    : analysis(analysis), graph(analysis.graph), conditions(graph),
      changes_(graph.parameters.size()) {
  for (const Attribute &attribute : graph.attributes)
    attributes_[attribute.name] = &attribute;
  llvm::BitVector registered(graph.parameters.size());
  for (const Wrapper &wrapper : graph.wrappers)
    for (const Id parameter : wrapper.parameters)
      registered.set(parameter);
  for (std::size_t id = 0; id < graph.parameters.size(); ++id)
    for (const llvm::StringRef prefix : prefixesOf(graph.parameters[id].name)) {
      auto &[any_used, any_frozen] = modules_[prefix];
      any_used |= analysis.usage.gradient[id] != Gradient::never;
      any_frozen |= !registered[id];
    }
  for (const Execution &execution : graph.executions)
    for (const Event &event : execution.events)
      if (const auto *change = std::get_if<ParameterChange>(&event))
        for (const Id parameter : change->parameters)
          changes_[parameter].push_back(change);
}

const Execution &Evidence::execution(const Symptom &symptom) const {
  const Id step = symptom.failure != nullptr ? symptom.failure->step() : 0;
  return graph.executions[graph.steps.at(step).execution];
}

Id Evidence::backwardStack(const Symptom &symptom) const {
  if (!symptom.culprit)
    return kNone;
  if (const auto *run = event<Run>(symptom, symptom.culprit->event);
      run && siteOf(graph, run->stack))
    return run->stack;
  const auto *forward = event<Forward>(symptom, symptom.culprit->forward);
  return forward != nullptr ? forward->stack : kNone;
}

Id Evidence::segmentStack(const Symptom &symptom, Id node) const {
  for (const Segment &segment : execution(symptom).segments)
    if (segment.node == node)
      return segment.stack;
  return kNone;
}

const Output *Evidence::outputReaching(const Symptom &symptom, bool (*wanted)(const Output &)) {
  const auto *forward =
      symptom.culprit ? event<Forward>(symptom, symptom.culprit->forward) : nullptr;
  if (forward == nullptr)
    return nullptr;
  for (const Output &output : forward->outputs) {
    if (!wanted(output))
      continue;
    const auto [entry, added] = behind_outputs_.try_emplace(&output);
    if (added)
      entry->second =
          reachableParameters(execution(symptom), {output.node}, graph.parameters.size());
    if (entry->second[symptom.parameter()])
      return &output;
  }
  return nullptr;
}

const Output *Evidence::hiddenOutput(const Symptom &symptom) {
  if (symptom.is(Why::written_off))
    return outputReaching(symptom, [](const Output &output) { return !output.searched; });
  if (!symptom.is(Why::still_recording) || !symptom.culprit)
    return nullptr;
  const auto *forward = event<Forward>(symptom, symptom.culprit->forward);
  if (forward == nullptr)
    return nullptr;
  const auto hidden = llvm::find_if(forward->outputs, [](const Output &x) { return !x.sunk; });
  return hidden == forward->outputs.end() ? nullptr : &*hidden;
}

const Run *Evidence::derivativeAfterUse(const Symptom &symptom) {
  for (const Event &event : execution(symptom).events) {
    const auto *run = std::get_if<Run>(&event);
    if (run == nullptr || run->kind != Run::Kind::grad)
      continue;
    const auto [entry, added] = behind_runs_.try_emplace(run);
    if (added)
      entry->second = reachableParameters(execution(symptom), run->roots, graph.parameters.size());
    if (entry->second[symptom.parameter()])
      return run;
  }
  return nullptr;
}

bool Evidence::isCheckpointReuse(const Symptom &symptom) const {
  if (!symptom.culprit || !(symptom.is(Why::repeated) || symptom.is(Why::after_reduction)))
    return false;
  return symptom.culprit->earlier_event == symptom.culprit->event &&
         (symptom.culprit->segment != kNone || symptom.culprit->earlier_segment != kNone);
}

bool Evidence::onlyCountVaries(const Symptom &symptom) const {
  return symptom.failure != nullptr && symptom.setting == Setting::static_graph &&
         analysis.usage.gradient[symptom.parameter()] == Gradient::always &&
         analysis.usage.trust[symptom.failure->step()] == Trust::real;
}

std::optional<std::string> Evidence::workingFlag(const Symptom &symptom, Setting setting) const {
  if (analysis.verdict(setting).result != Result::ok)
    return std::nullopt;
  return spellSetting(
      graph, graph.wrappers[symptom.failure != nullptr ? symptom.failure->wrapper : 0], setting);
}

const llvm::BitVector &Evidence::firedLast(Id execution) {
  const auto [entry, added] = fired_last_.try_emplace(execution, graph.parameters.size());
  if (!added)
    return entry->second;
  for (const Event &event : llvm::reverse(graph.executions[execution].events))
    if (const auto *run = std::get_if<Run>(&event); run && run->kind == Run::Kind::backward) {
      for (const Signal &signal : traceRun(graph.executions[execution], *run, {}))
        if (signal.kind == Signal::Kind::hook)
          entry->second.set(signal.parameter);
      break;
    }
  return entry->second;
}

const Read *Evidence::read(const Execution &execution, Id parameter) {
  const auto [entry, added] = reads_.try_emplace(&execution, graph.parameters.size());
  if (added)
    for (const Read &read : llvm::reverse(execution.reads))
      entry->second[read.parameter] = &read;
  return entry->second[parameter];
}

const Attribute *Evidence::attribute(llvm::StringRef name) const {
  return attributes_.lookup(name);
}

const ParameterChange *Evidence::change(Id parameter, std::initializer_list<Change> kinds) const {
  for (const ParameterChange *change : changes_[parameter])
    if (llvm::is_contained(kinds, change->kind))
      return change;
  return nullptr;
}

std::vector<Id> Evidence::untrained(Setting setting) const {
  std::vector<Id> found;
  if (analysis.verdict(setting).result == Result::ok &&
      graph.wrappers.front().strategy == Strategy::ddp)
    for (const Id parameter : graph.wrappers.front().parameters)
      // Whoever froze it did not want it to train.
      if (analysis.usage.gradient[parameter] == Gradient::never &&
          change(parameter, {Change::freeze}) == nullptr)
        found.push_back(parameter);
  return found;
}

const Absence &Evidence::absence(const Symptom &symptom) {
  static const Absence none;
  const bool about_presence =
      symptom.failure == nullptr || symptom.is(Why::absent) || symptom.is(Why::surplus);
  if (!about_presence)
    return none;
  const Execution &where = execution(symptom);
  const auto [entry, added] = absences_.try_emplace({&where, symptom.parameter()});
  if (added)
    entry->second = classify(where, symptom.parameter(),
                             analysis.usage.gradient[symptom.parameter()] != Gradient::never ||
                                 symptom.is(Why::surplus));
  return entry->second;
}

Absence Evidence::classify(const Execution &execution, Id parameter, bool ever_fires) {
  Absence absence;
  if (const auto *replaced = change(parameter, {Change::cast, Change::replace}))
    absence = {.kind = Absence::Kind::replaced, .stack = replaced->stack, .change = replaced};
  else if (const auto *frozen = change(parameter, {Change::freeze}))
    absence = {.kind = Absence::Kind::frozen, .stack = frozen->stack, .change = frozen};
  else if (ever_fires)
    absence.kind = Absence::Kind::conditional;
  else
    absence = losses(execution)[parameter];

  const Read *first = read(execution, parameter);
  // This step skips the parameter, but one that uses it shows better why that is in vain.
  if (absence.kind == Absence::Kind::none && first == nullptr)
    for (const auto &[other, fired] : llvm::zip(graph.executions, analysis.usage.fired))
      if (const Read *use = read(other, parameter);
          use != nullptr && use->in_forward && !fired[parameter] &&
          losses(other)[parameter].kind == Absence::Kind::cut)
        return classify(other, parameter, ever_fires);
  absence.read = first != nullptr ? first->stack : kNone;
  if (absence.kind == Absence::Kind::none) {
    absence.kind = first != nullptr ? Absence::Kind::dropped : Absence::Kind::unread;
    locateUnread(parameter, absence);
    if (first != nullptr) {
      absence.stack = first->stack;
      absence.block = droppedBlock(execution, *first);
    }
  }
  return absence;
}

/// Layers that one function calls in a row, and whose results are all dropped, have no module in
/// common by which to tell that they are one block.
Id Evidence::droppedBlock(const Execution &execution, const Read &read) {
  const Frame *site = siteOf(graph, read.stack);
  const auto is_part = [&](const Read &other) {
    const Frame *own = siteOf(graph, other.stack);
    if (site == nullptr || own == nullptr || own->file != site->file ||
        own->function != site->function ||
        analysis.usage.gradient[other.parameter] != Gradient::never)
      return false;
    Absence located;
    locateUnread(other.parameter, located);
    const llvm::StringRef layer =
        llvm::StringRef(graph.parameters[other.parameter].name).rsplit('.').first;
    return located.group == nullptr || located.group->name.size() >= layer.size();
  };
  const auto at = execution.reads.begin() + (&read - execution.reads.data());
  if (!is_part(*at))
    return kNone;
  const auto first =
      std::find_if_not(std::make_reverse_iterator(at), execution.reads.rend(), is_part).base();
  const auto last = std::find_if_not(at, execution.reads.end(), is_part) - 1;
  return first->stack == last->stack ? kNone : last->stack;
}

/// Walks back from each place where gradient is lost. A parameter belongs to the first that finds
/// it.
const std::vector<Absence> &Evidence::losses(const Execution &execution) {
  const auto [entry, added] = losses_.try_emplace(&execution, graph.parameters.size());
  std::vector<Absence> &losses = entry->second;
  if (!added)
    return losses;

  // What a segment that never ran captures lies behind it, though the graph has no edge there.
  std::map<Id, const Segment *> segments;
  for (const Segment &segment : execution.segments)
    segments[segment.node] = &segment;
  for (const Event &event : execution.events)
    if (const auto *run = std::get_if<Run>(&event))
      forgetRunSegments(*run, segments);
  llvm::BitVector visited(execution.nodes.size());
  const auto claim = [&](std::vector<Id> pending, const Absence &absence) {
    while (!pending.empty()) {
      const Id id = pending.back();
      pending.pop_back();
      if (visited[id])
        continue;
      visited.set(id);
      if (execution.nodes[id].parameter != kNone)
        losses[execution.nodes[id].parameter] = absence;
      llvm::append_range(pending, execution.nodes[id].next);
      if (const auto segment = segments.find(id); segment != segments.end())
        llvm::append_range(pending, segment->second->captured);
    }
  };
  for (const Cut &cut : execution.cuts)
    if (cut.reason == Cut::Reason::checkpoint)
      claim(cut.nodes, {.kind = Absence::Kind::checkpoint, .stack = cut.stack, .cut = &cut});
  for (const Event &event : execution.events)
    if (const auto *forward = std::get_if<Forward>(&event))
      for (const Output &output : forward->outputs)
        claim({output.node}, {.kind = Absence::Kind::output,
                              .stack = forward->stack,
                              .forward = forward,
                              .output = &output});
  for (const Cut &cut : llvm::reverse(execution.cuts))
    claim(cut.nodes, {.kind = Absence::Kind::cut, .stack = cut.stack, .cut = &cut});
  return losses;
}

void Evidence::locateUnread(Id parameter, Absence &absence) {
  const Attribute *defined = nullptr;
  for (const llvm::StringRef prefix : prefixesOf(graph.parameters[parameter].name)) {
    const auto [any_used, any_frozen] = modules_.lookup(prefix);
    const Attribute *found = attribute(prefix);
    if (any_used || found == nullptr)
      continue;
    if (siteOf(graph, found->guard) != nullptr) {
      absence.attribute = absence.group = found;
      absence.stack = found->guard;
      return;
    }
    if (siteOf(graph, found->defined_at) == nullptr)
      continue;
    if (absence.group == nullptr)
      absence.group = found;
    // In a module that was partly frozen, the fault is in the part that was not.
    if (defined == nullptr && !any_frozen)
      defined = found;
  }
  absence.attribute = defined != nullptr ? defined : absence.group;
  absence.stack = absence.attribute != nullptr ? absence.attribute->defined_at : kNone;
}

} // namespace ddplint
