#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> rejectedParameter(Evidence &evidence, const Symptom &symptom) {
  if (symptom.is(Culprit::Why::lazy)) {
    const std::string &name = evidence.graph.parameters[symptom.parameter()].name;
    const Attribute *attribute = evidence.attribute(name);
    return Diagnosis{.message = "{} [is|are] not initialized when the model is wrapped",
                     .place = {attribute != nullptr ? attribute->defined_at : kNone,
                               "a lazy module gets its shape from its first batch"},
                     .help = "run one forward on the model before wrapping it"};
  }
  if (symptom.is(Failure::Kind::gradient_layout)) {
    const Read *read = evidence.read(evidence.execution(symptom), symptom.parameter());
    const bool sparse = evidence.graph.parameters[symptom.parameter()].sparse;
    return Diagnosis{
        .message = sparse ? "DDP expects a sparse gradient for {}, and gets a dense one"
                          : "DDP expects a dense gradient for {}, and gets a sparse one",
        .place = {read != nullptr ? read->stack : kNone, "first used here"},
        .help = "use sparse=False, or use the weight only through its sparse Embedding"};
  }
  if (!symptom.is(Failure::Kind::refused))
    return std::nullopt;
  const Wrapper &wrapper = evidence.graph.wrappers[symptom.failure->wrapper];
  if (wrapper.differs_by_rank)
    return Diagnosis{.message = "the ranks wrap models with different trainable parameters",
                     .place = {wrapper.stack, "wrapped here"},
                     .help = "build and freeze the same model on every rank"};
  return Diagnosis{.message = "DDP refuses a model without any trainable parameter",
                   .place = {wrapper.stack, "wrapped here"},
                   .help = "do not wrap a model that is wholly frozen"};
}

} // namespace ddplint
