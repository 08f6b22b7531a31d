// What `forward` does on every path at once. Each record holds under a condition.
#pragma once

#include "torchscript/conditions.h"
#include "torchscript/program.h"

#include <llvm/ADT/SmallVector.h>

namespace ddplint::torchscript {

/// An instruction together with the calls that led to it.
struct Place {
  Id caller = kNone; ///< A place.
  Id function = kNone;
  Id site = kNone;
};

struct Edge {
  Condition when = kAlways;
  Id node = kNone;
};
using Edges = llvm::SmallVector<Edge, 2>;

/// Edges lead to nodes with lower numbers. Node n of the first ones accumulates parameter n.
struct GradientNode {
  Edges next;
  llvm::BitVector behind; ///< The parameters that it reaches on some path.
};

struct Trace {
  /// A tensor in what forward returns.
  struct Result {
    std::string path;
    Edges edges;
    bool bare = false;     ///< It is a parameter itself.
    std::string hidden_by; ///< The class of the outermost object around it.
  };
  struct Use {
    Id parameter = kNone;
    Condition when = kAlways;
    Id place = kNone;
    std::string property; ///< If not empty, only this was read, such as `dtype`.
  };
  struct Loss {
    Cut::Reason reason = Cut::Reason::operation;
    std::string operation;
    Condition when = kAlways;
    Edges edges;
    Id place = kNone;
    Id context = kNone; ///< A place.
  };
  /// A test that can go either way.
  struct Fork {
    Id place = kNone;
    Condition reached = kAlways;
    Condition test = kAlways;
  };
  /// A use behind a branch that cannot be taken. Both are places.
  struct Mention {
    Id guard = kNone;
    Id use = kNone;
  };

  Conditions conditions;
  std::vector<Place> places;
  std::vector<Member> parameters; ///< The trainable tensors.
  std::vector<GradientNode> nodes;
  std::vector<Condition> requirements; ///< Where one fails, forward raises.

  std::vector<Result> results;
  std::vector<Use> uses;
  /// The parameters that some operator gives a sparse gradient, and a dense one.
  llvm::BitVector sparse, dense;
  std::vector<Loss> losses;
  std::vector<Fork> forks;
  std::vector<Mention> mentions; ///< By parameter.
  Id returned_at = kNone;        ///< A place.
  /// Their `stack` is a place.
  std::vector<Remark> limits, caveats;
};

/// Interprets the root's `forward` in training mode. `inputs` is as in ArchiveOptions.
/// Throws InputError if there is no `forward` or `inputs` does not fit it, and TooComplex.
Trace traceForward(const Program &program, const std::vector<std::string> &inputs);

} // namespace ddplint::torchscript
