#include "rules/evidence.h"
#include "rules/frameworks.h"

namespace ddplint {

std::optional<Diagnosis> needlessFindUnused(Evidence &evidence, const Symptom &symptom) {
  if (symptom.kind != Symptom::Kind::needless_flag)
    return std::nullopt;
  const Wrapper &wrapper = evidence.graph.wrappers.front();
  const std::string off = spellSetting(wrapper, Setting::plain).value_or("");
  return Diagnosis{.message = "find_unused_parameters is not needed: the job runs without it",
                   .place = {wrapper.stack, "wrapped here", Pointer::Pick::user},
                   .help = (off.empty() ? "drop the flag, which" : "pass " + off + "; the search") +
                           " costs a walk of the graph and a collective in every step"};
}

} // namespace ddplint
