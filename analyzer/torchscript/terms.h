// What is known about a number, a boolean or a string: enough to decide the tests on it.
//
// A term is a constant, an unknown with a range, or a choice among those by condition. The same
// operation on the same terms gives the same term. A test compares an unknown with a threshold,
// and the thresholds on one unknown are encoded so that no answers can contradict their order.
#pragma once

#include "torchscript/conditions.h"

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <deque>
#include <limits>
#include <map>

namespace ddplint::torchscript {

using Term = Id;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Both ends are included.
struct Range {
  double low = -kInfinity;
  double high = kInfinity;
  bool integer = false;

  Range hull(const Range &other) const {
    return {std::min(low, other.low), std::max(high, other.high), integer && other.integer};
  }
  /// The hull, with every end that had to move sent to infinity, so that repeating it ends.
  Range widen(const Range &other) const {
    return {other.low < low ? -kInfinity : low, other.high > high ? kInfinity : high,
            integer && other.integer};
  }
  bool boolean() const { return integer && low >= 0 && high <= 1; }
  bool operator==(const Range &) const = default;
};
inline constexpr Range kBoolean{0, 1, true};
inline constexpr Range kCount{0, kInfinity, true};
inline constexpr Range kInteger{-kInfinity, kInfinity, true};

struct Case {
  Condition when = kAlways;
  Term term = kNone;
};
using Cases = llvm::SmallVector<Case, 2>;

struct TermFacts {
  Range range;
  Sources sources = 0;
  std::optional<double> typical; ///< The value to assume for a fact.
  bool positive = false;         ///< A size that is assumed not to be zero, or a string with text.
  bool continuous = false;       ///< A draw that never hits one given value.
  bool uniform = false;          ///< A draw with equal chances over its range.
  std::optional<std::string> text;
  Cases cases;       ///< Of a choice; they exclude each other and none is a choice itself.
  Term base = kNone; ///< If set, the term is `base + offset`.
  double offset = 0;
};

class Terms {
public:
  explicit Terms(Conditions &conditions) : conditions_(conditions) {}

  Id place = kNone; ///< Where the questions that are asked now arise.

  Term number(double value);
  Term text(llvm::StringRef value);
  Term boolean(Condition condition);
  /// An unknown that is unrelated to every other.
  Term variable(TermFacts facts);
  /// An unknown that is the same wherever `name` is applied to `arguments`.
  /// Without sources of its own, it takes those of the arguments.
  Term opaque(llvm::StringRef name, llvm::ArrayRef<Term> arguments, TermFacts facts = {});
  /// Where the cases overlap, all that is kept is their range.
  Term choice(llvm::ArrayRef<Case> cases);
  Term choice(Condition test, Term then, Term otherwise);
  /// An elementwise operator, by its name in TorchScript; kNone if it is not one that is modelled.
  Term compute(llvm::StringRef name, llvm::ArrayRef<Term> arguments);

  Condition less(Term a, Term b);
  Condition equal(Term a, Term b);
  Condition truth(Term a) { return conditions_.negate(equal(a, number(0))); }

  const TermFacts &operator[](Term term) const { return facts_[term]; }
  std::optional<double> constant(Term term) const;

private:
  Term add(TermFacts facts);
  Cases casesOf(Term term) const;
  Term arithmetic(llvm::StringRef name, Term a, Term b);
  Term plainArithmetic(llvm::StringRef name, Term a, Term b);
  Term computeText(llvm::StringRef name, llvm::ArrayRef<Term> arguments);
  Term computeLogic(llvm::StringRef name, llvm::ArrayRef<Term> arguments);
  Condition plainLess(Term a, Term b);
  Condition below(Term term, double limit, bool inclusive);

  Conditions &conditions_;
  std::deque<TermFacts> facts_;
  std::map<double, Term> numbers_;
  std::map<std::string, Term> texts_;
  std::map<std::pair<std::string, std::vector<Id>>, Term> applied_;
  /// For each unknown and limit, the condition that the unknown is below the limit.
  std::map<Term, std::map<double, Condition>> thresholds_;
};

} // namespace ddplint::torchscript
