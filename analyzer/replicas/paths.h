// How the ranks got to the steps of a trail.
#pragma once

#include "graph/graph.h"

namespace ddplint {

class Paths {
public:
  using Witness = std::vector<std::vector<Id>>;

  explicit Paths(const Graph &graph);

  /// Each rank's steps, from the start to those of `trail`.
  Witness to(const Trail &trail) const;
  /// Whether `later` is `earlier`, or follows it.
  bool leadsTo(const Trail &earlier, const Trail &later) const;

  /// A test that was forced on one rank can really go that way alone only if the ranks compare
  /// different values in it. They do with their own losses, and do not with an all-reduced one.
  bool isPossible(const Witness &witness) const;
  /// Whether a draw was steered, or a test forced, on the way.
  bool isContrived(const Witness &witness) const;
  bool hasJump(const Witness &witness) const;

private:
  const Graph &graph_;
  /// By step: the first that leads to its state, which is the one that nothing steered.
  std::vector<Id> previous_;
};

} // namespace ddplint
