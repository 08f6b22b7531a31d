#include "reducer/failure.h"

namespace ddplint {

const char *name(Failure::Kind kind) {
  static constexpr std::array kNames{
      "unfinished_reduction", "marked_twice",      "graph_changed",   "undefined_gradient",
      "gradient_layout",      "internal_assert",   "refused",         "hang",
      "collective_mismatch",  "silent_divergence", "parted_replicas", "rejected_call",
      "mixed_parameters"};
  return kNames.at(static_cast<std::size_t>(kind));
}

} // namespace ddplint
