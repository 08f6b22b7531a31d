#include "flow/usage.h"

#include "flow/hooks.h"

#include <map>

namespace ddplint {
namespace {

std::vector<Trust> trustOfSteps(const Graph &graph) {
  std::map<const Frame *, std::string> first_outcome;
  std::vector<Trust> levels;
  for (const Step &step : graph.steps) {
    Trust trust = Trust::real;
    for (const Choice &choice : step.choices) {
      if (choice.evidence == Choice::Evidence::forced)
        trust = Trust::forced;
      if (choice.evidence == Choice::Evidence::invented &&
          first_outcome.try_emplace(siteOf(graph, choice.site), choice.outcome).first->second !=
              choice.outcome)
        trust = std::max(trust, Trust::invented);
    }
    levels.push_back(trust);
  }
  return levels;
}

llvm::BitVector firedIn(const Execution &execution, std::size_t parameters) {
  llvm::BitVector fired(parameters);
  for (const Event &event : execution.events)
    if (const auto *run = std::get_if<Run>(&event))
      for (const Signal &signal : traceRun(execution, *run, {}))
        if (signal.kind == Signal::Kind::hook)
          fired.set(signal.parameter);
  return fired;
}

} // namespace

const char *name(Gradient gradient) {
  static constexpr std::array kNames{"always", "sometimes", "never", "unknown"};
  return kNames.at(static_cast<std::size_t>(gradient));
}

Usage measureUsage(const Graph &graph) {
  Usage usage{.trust = trustOfSteps(graph)};
  const std::size_t count = graph.parameters.size();
  for (const Execution &execution : graph.executions)
    usage.fired.push_back(firedIn(execution, count));

  llvm::BitVector in_all(count, true);
  llvm::BitVector in_any(count);
  for (std::size_t step = 0; step < graph.steps.size(); ++step)
    if (usage.trust[step] != Trust::forced && !graph.steps[step].closing) {
      in_all &= usage.fired[graph.steps[step].execution];
      in_any |= usage.fired[graph.steps[step].execution];
    }
  for (std::size_t parameter = 0; parameter < count; ++parameter)
    usage.gradient.push_back(!in_any[parameter]  ? Gradient::never
                             : in_all[parameter] ? Gradient::always
                                                 : Gradient::sometimes);
  return usage;
}

} // namespace ddplint
