#include "rules/evidence.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

using Change = ParameterChange::Kind;

Diagnosis changed(const Graph &graph, const ParameterChange &change, Id parameter) {
  const std::string how = change.kind == Change::thaw      ? "unfrozen"
                          : change.kind == Change::cast    ? "cast or moved"
                          : change.kind == Change::replace ? "replaced"
                                                           : "created";
  Diagnosis diagnosis{.message = "{} [is|are] " + how +
                                 " after the wrap, so DDP does not average [it|them]",
                      .place = {change.stack, how + " here"},
                      .help = "wrap the model after this change, or wrap it again"};
  if (change.kind == Change::thaw) {
    diagnosis.notes = {{graph.parameters[parameter].frozen_at, "frozen here, before the wrap"}};
    diagnosis.help += "; or leave them trainable and start with a learning rate of 0";
  }
  return diagnosis;
}

/// Whether some step trains on its own gradient of a parameter that no wrapper holds.
bool trainsUnreduced(const Graph &graph, Id parameter) {
  const auto reduces = [&](const Event &event) {
    const auto *write = std::get_if<GradientWrite>(&event);
    return write != nullptr && write->value == GradientWrite::Value::agreed &&
           llvm::is_contained(write->parameters, parameter);
  };
  const auto updates = [&](const Event &event) {
    const auto *update = std::get_if<Update>(&event);
    return update != nullptr && llvm::is_contained(update->parameters, parameter);
  };
  bool is_reduced = false;
  bool has_optimizer = false;
  for (const Execution &execution : graph.executions) {
    has_optimizer |= execution.explicit_updates;
    if (llvm::any_of(execution.events, reduces))
      is_reduced = true;
    else if (llvm::any_of(execution.events, updates))
      return true;
  }
  // A job function leaves its optimizer out, but a script's shows what trains.
  return !is_reduced && !(has_optimizer && graph.front_end == Graph::FrontEnd::script);
}

} // namespace

std::optional<Diagnosis> unsyncedParameter(Evidence &evidence, const Symptom &symptom) {
  const Graph &graph = evidence.graph;
  const Id id = symptom.parameter();
  if (const Absence &absence = evidence.absence(symptom);
      symptom.failure != nullptr && absence.kind == Absence::Kind::replaced)
    return changed(graph, *absence.change, id);
  if (symptom.failure != nullptr && !symptom.is(Culprit::Why::unregistered))
    return std::nullopt;

  const Parameter &parameter = graph.parameters[id];
  const Attribute *attribute = evidence.attribute(parameter.name);
  const Read *read = evidence.read(evidence.execution(symptom), id);
  const Id use = read != nullptr ? read->stack : kNone;
  const Id defined_at =
      attribute != nullptr && attribute->defined_at != kNone ? attribute->defined_at : use;
  if (parameter.owner == Parameter::Owner::outside)
    return Diagnosis{.message = "{} [receives|receive] a gradient that no wrapper averages",
                     .place = {defined_at, "not part of the wrapped model", Pointer::Pick::user},
                     .notes = {{use, "used here", Pointer::Pick::user}},
                     .help = "if they train, move them into the model; if not, freeze them"};
  if (const auto *change =
          evidence.change(id, {Change::thaw, Change::cast, Change::replace, Change::create}))
    return changed(graph, *change, id);

  Diagnosis diagnosis{.message = "{} [trains|train] without DDP, so the ranks drift apart",
                      .place = {defined_at, "not among the parameters that DDP took"},
                      .notes = {{use, "used here"}},
                      .help = "wrap the model once all its parameters are in place"};
  if (parameter.owner == Parameter::Owner::plain_container) {
    diagnosis.place.text = "not registered with the module";
    diagnosis.help = "use nn.ModuleList, nn.ModuleDict, nn.ParameterList or nn.Parameter";
  } else if (llvm::is_contained(graph.wrappers.front().ignored, id)) {
    diagnosis.place.text = "on DDP's ignore list";
    diagnosis.help = "take them off _ddp_params_and_buffers_to_ignore, or freeze them";
  }
  return diagnosis;
}

/// Nothing says that a parameter outside the model trains, so that is only a warning.
void unwrappedParameter(Evidence &evidence, Setting setting, const Warn &warn) {
  const Graph &graph = evidence.graph;
  if (evidence.analysis.verdict(setting).result != Result::ok || !usesDdp(graph))
    return;
  for (Id id = 0; id < std::ssize(graph.parameters); ++id)
    if (graph.parameters[id].owner == Parameter::Owner::outside &&
        evidence.analysis.usage.gradient[id] != Gradient::never && trainsUnreduced(graph, id))
      if (const auto diagnosis =
              unsyncedParameter(evidence, {.setting = setting, .culprit = Culprit{id}}))
        warn(*diagnosis, id);
}

} // namespace ddplint
