// What one call of `forward` leaves in the module for the next: counters, flags and caches.
//
// In the first step such an attribute has its saved value, and in later ones any value that a
// step can leave. Interpreting forward again until that set stops growing finds it.
#pragma once

#include "torchscript/machine.h"

namespace ddplint::torchscript {

class Leftovers {
public:
  /// Prepares a machine that has not run yet.
  void applyTo(Machine &machine);
  /// Learns from a machine that has run; true if forward must be interpreted again.
  bool learnFrom(Machine &machine);

private:
  struct Leftover {
    bool none = false; ///< It can be None.
    bool some = false; ///< It can be something else.
    Range range;
    Sources sources = kStep;
    bool operator==(const Leftover &) const = default;
  };
  /// An object and its slot, or kNone and a stored tensor.
  using Cell = std::pair<Id, Id>;

  static Leftover observe(Machine &machine, Cell cell);
  static Value laterValue(Machine &machine, Cell cell, const Leftover &leftover);

  std::map<Cell, Leftover> cells_;
  std::set<Id> containers_;
  std::size_t stored_containers_ = 0;
  bool narrowed_ = false;
};

} // namespace ddplint::torchscript
