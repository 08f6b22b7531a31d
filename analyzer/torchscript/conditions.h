// Boolean functions of yes-or-no questions, as binary decision diagrams.
//
// Equal functions have equal numbers, which is how a repeated or complementary test is recognised,
// and n independent branches cost n nodes rather than 2^n paths.
#pragma once

#include "graph/graph.h"

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/BitVector.h>
#include <llvm/ADT/DenseMap.h>

#include <optional>
#include <stdexcept>
#include <tuple>

namespace ddplint::torchscript {

using Condition = Id;
inline constexpr Condition kNever = 0;
inline constexpr Condition kAlways = 1;

/// What a value depends on, as a set of bits.
using Sources = unsigned;
inline constexpr Sources kFact = 1; ///< Unknown, but probably alike in every step, as a shape is.
inline constexpr Sources kConfiguration = 2;
inline constexpr Sources kStep = 4;
inline constexpr Sources kData = 8;
inline constexpr Sources kChance = 16;
inline constexpr Sources kVarying = kStep | kData | kChance;

/// The analysis has outgrown one of its limits, which the message names.
class TooComplex : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

struct Question {
  Sources sources = kFact;
  Id place = kNone;
  std::string yes, no;        ///< The outcomes, in words.
  double probability = -1;    ///< Of `yes`; negative when unknown.
  std::optional<bool> usual;  ///< The answer to assume for a fact, where there is an obvious one.
  Condition meaning = kNever; ///< When the outcome is `yes`; thresholds depend on each other.

  bool varies() const { return (sources & kVarying) != 0; }
  bool configures() const { return sources == kConfiguration; }
  bool assumed() const { return !varies() && !configures(); }
};

/// An answer to every question, or a set of questions.
using Answers = llvm::BitVector;

class Conditions {
public:
  using Results = llvm::DenseMap<Condition, Condition>;

  /// The condition that a new question is answered with yes.
  Condition ask(Question question);
  /// The condition that question number `question` has that answer.
  Condition answered(Id question, bool answer);
  std::vector<Question> questions;

  Condition choose(Condition test, Condition then, Condition otherwise);
  Condition negate(Condition a) { return choose(a, kNever, kAlways); }
  Condition both(Condition a, Condition b) { return choose(a, b, kNever); }
  Condition either(Condition a, Condition b) { return choose(a, kAlways, b); }
  Condition without(Condition a, Condition b) { return choose(b, kNever, a); }
  bool implies(Condition a, Condition b) { return without(a, b) == kNever; }
  /// Holds where some answers to the `forgotten` questions satisfy `a`.
  Condition exists(Condition a, const Answers &forgotten);
  /// The same, where `known` keeps the results of earlier calls with these `forgotten`.
  Condition exists(Condition a, const Answers &forgotten, Results &known);

  Sources sources(Condition a) const { return nodes_[a].sources; }
  /// The questions that matter to any of `all`.
  Answers support(llvm::ArrayRef<Condition> all) const;
  bool holds(Condition a, const Answers &answers) const;
  /// Its value if the usual answers alone decide it.
  std::optional<bool> usually(Condition a) const;
  /// Answers that satisfy `a` and differ from `preferred` in the fewest questions.
  std::optional<Answers> solve(Condition a, Answers preferred) const;

private:
  friend class Evaluation;

  /// The newest question is at the top, so that adding a test to a path takes one node.
  struct Node {
    Id question = kNone;
    Condition yes = kNever, no = kNever;
    Sources sources = 0;
  };
  using Triple = std::tuple<Id, Id, Id>;

  Condition node(Id question, Condition yes, Condition no);
  /// The nodes under `roots`, children first, short of those that are `known`.
  std::vector<Condition> below(llvm::ArrayRef<Condition> roots,
                               const Results &known = Results()) const;

  std::vector<Node> nodes_{2};
  llvm::DenseMap<Triple, Condition> unique_, chosen_;
};

/// `Conditions::holds` for many conditions under the same answers. It visits no node twice.
class Evaluation {
public:
  Evaluation(const Conditions &conditions, const Answers &answers)
      : conditions_(conditions), answers_(answers) {}

  bool holds(Condition a);

private:
  const Conditions &conditions_;
  const Answers &answers_;
  llvm::BitVector known_, holding_;
};

} // namespace ddplint::torchscript
