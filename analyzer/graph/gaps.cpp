#include "graph/gaps.h"

namespace ddplint {
namespace {

enum class Effect : std::uint8_t { hides_failure, hides_branches, none };

Effect effectOf(Gap::Kind kind) {
  switch (kind) {
  case Gap::Kind::unmodelled:
  case Gap::Kind::budget:
  case Gap::Kind::stopped:
  case Gap::Kind::raised:
    return Effect::hides_failure;
  case Gap::Kind::declined:
  case Gap::Kind::not_forced:
  case Gap::Kind::not_reached:
  case Gap::Kind::eval_mode:
    return Effect::hides_branches;
  case Gap::Kind::data_ran_out:
  case Gap::Kind::stand_in:
  case Gap::Kind::compiled:
    break;
  }
  return Effect::none;
}

} // namespace

std::vector<Remark> limitsOf(const Graph &graph) {
  std::vector<Remark> limits = graph.limits;
  for (const Gap &gap : graph.gaps)
    if (effectOf(gap.kind) == Effect::hides_failure)
      limits.push_back({gap.message, gap.stack});
  return limits;
}

std::vector<Remark> caveatsOf(const Graph &graph) {
  std::vector<Remark> caveats = graph.caveats;
  for (const Gap &gap : graph.gaps)
    if (const Effect effect = effectOf(gap.kind); effect != Effect::hides_failure)
      caveats.push_back({gap.message, gap.stack, effect == Effect::hides_branches});
  return caveats;
}

} // namespace ddplint
