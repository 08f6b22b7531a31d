#include "rules/evidence.h"
#include "rules/frameworks.h"

namespace ddplint {

void needlessFindUnused(Evidence &evidence, Setting setting, const Warn &warn) {
  const Verdict &plain = evidence.analysis.verdict(Setting::plain);
  if (setting != Setting::find_unused_parameters || !usesDdp(evidence.graph) ||
      evidence.analysis.verdict(setting).result != Result::ok || plain.result != Result::ok ||
      !plain.doubtful.empty())
    return;
  const Wrapper &wrapper = evidence.graph.wrappers.front();
  const std::string off = spellSetting(evidence.graph, wrapper, Setting::plain).value_or("");
  warn({.message = "find_unused_parameters is not needed: the job runs without it",
        .place = {wrapper.stack, "wrapped here", Pointer::Pick::user},
        .help = (off.empty() ? "drop the flag, which" : "pass " + off + "; the search") +
                " costs a walk of the graph and a collective in every step",
        .severity = Severity::advice},
       kNone);
}

} // namespace ddplint
