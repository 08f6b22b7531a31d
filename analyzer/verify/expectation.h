// A predicted failure in the terms in which real ranks show one, and the comparison of the two.
#pragma once

#include "verify/account.h"

namespace ddplint::verify {

/// What real ranks can tell of a line: the user's own, and the library's that it led to.
struct Site {
  Place own;
  Place innermost;
};

struct Expectation {
  Failure::Kind kind = Failure::Kind::refused;
  Rejection rejection = Rejection::none;
  bool needs_compiler = false;
  int rank = 0; ///< In the launch.
  Id wrapper = 0;
  /// An error shows at one of these, and a stall at all of them. Empty if it has no line.
  std::vector<Site> sites;
  bool at_next_forward = false; ///< The sites are the wrapper's `forwards`.
  Names parameters;             ///< For parted replicas, pieces of state.
  Names carried;                ///< By the collectives of a stall.
  std::string error_type;       ///< Of the exception that capture met.
};

struct ExpectedWrapper {
  Names parameters; ///< By DDP's index.
  std::vector<Site> forwards;
};

/// The failures of one verdict. The witness leads to the first; data and races can bring another.
struct Prediction {
  std::vector<Expectation> failures;
  std::vector<ExpectedWrapper> wrappers;
  bool is_exact = false; ///< No draw and no data decide which parameters are at fault.

  const Expectation *first() const { return failures.empty() ? nullptr : &failures.front(); }
  bool begins(Failure::Kind kind) const { return first() != nullptr && first()->kind == kind; }
};

Prediction predictionOf(const Graph &graph, const Verdict &verdict);

/// A failure that real ranks showed.
struct Incident {
  Failure::Kind kind = Failure::Kind::refused;
  int rank = kNone; ///< That raised.
  std::vector<Places> stacks;
  Names awaited_purposes; ///< Of the collectives in which ranks were left waiting.
  Names carried;          ///< By those collectives.
  Names parameters;
  std::vector<int> indices; ///< Where an error gives these in place of names.
  bool lists_all = false;   ///< The error has every parameter that is at fault on its rank.
};

/// How the incident differs from the nearest of the failures; nothing if it is one of them.
std::optional<Note> findDiscrepancy(const Prediction &prediction, const Incident &incident);

/// Whether the error has the type and the line of a predicted `rejected_call`.
bool isPredictedRejection(const Prediction &prediction, const Raised &raised);

} // namespace ddplint::verify
