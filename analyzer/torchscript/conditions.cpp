#include "torchscript/conditions.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

namespace ddplint::torchscript {
namespace {

/// Keeps the memory under about 300 MB.
constexpr std::size_t kMostCombinations = 4'000'000;
/// Keeps the recursion within the stack.
constexpr std::size_t kMostQuestions = 30'000;

} // namespace

Condition Conditions::ask(Question question) {
  if (questions.size() >= kMostQuestions)
    throw TooComplex("forward makes too many different tests");
  questions.push_back(std::move(question));
  return questions.back().meaning = answered(static_cast<Id>(questions.size()) - 1, true);
}

Condition Conditions::answered(Id question, bool answer) {
  return answer ? node(question, kAlways, kNever) : node(question, kNever, kAlways);
}

Condition Conditions::node(Id question, Condition yes, Condition no) {
  if (yes == no)
    return yes;
  const auto [entry, added] = unique_.try_emplace({question, yes, no}, nodes_.size());
  if (added)
    nodes_.push_back({question, yes, no, questions[question].sources | sources(yes) | sources(no)});
  return entry->second;
}

Condition Conditions::choose(Condition test, Condition then, Condition otherwise) {
  if (test == kAlways || then == otherwise)
    return then;
  if (test == kNever)
    return otherwise;
  if ((then == kAlways || then == test) && (otherwise == kNever || otherwise == test))
    return test;
  if (const auto known = chosen_.find({test, then, otherwise}); known != chosen_.end())
    return known->second;
  if (chosen_.size() >= kMostCombinations)
    throw TooComplex("the conditions in forward are too entangled");

  const Id top =
      std::max({nodes_[test].question, nodes_[then].question, nodes_[otherwise].question});
  const auto side = [&](bool answer) {
    const auto given = [&](Condition a) {
      return nodes_[a].question != top ? a : answer ? nodes_[a].yes : nodes_[a].no;
    };
    return choose(given(test), given(then), given(otherwise));
  };
  const Condition yes = side(true);
  const Condition result = node(top, yes, side(false));
  return chosen_[{test, then, otherwise}] = result;
}

std::vector<Condition> Conditions::below(llvm::ArrayRef<Condition> roots,
                                         const Results &known) const {
  llvm::DenseSet<Condition> seen{kNever, kAlways};
  std::vector<Condition> found, pending = roots;
  while (!pending.empty()) {
    const Condition a = pending.back();
    pending.pop_back();
    if (known.count(a) == 0 && seen.insert(a).second) {
      found.push_back(a);
      pending.insert(pending.end(), {nodes_[a].yes, nodes_[a].no});
    }
  }
  llvm::sort(found);
  return found;
}

Condition Conditions::exists(Condition a, const Answers &forgotten) {
  Results known;
  return exists(a, forgotten, known);
}

Condition Conditions::exists(Condition a, const Answers &forgotten, Results &known) {
  if (const auto found = known.find(a); found != known.end())
    return found->second;
  known.insert({kNever, kNever});
  known.insert({kAlways, kAlways});
  for (const Condition each : below(a, known)) {
    const Node old = nodes_[each];
    const Condition yes = known[old.yes], no = known[old.no];
    known[each] = forgotten[old.question] ? either(yes, no) : node(old.question, yes, no);
  }
  return known[a];
}

Answers Conditions::support(llvm::ArrayRef<Condition> all) const {
  Answers found(questions.size());
  for (const Condition each : below(all))
    found.set(nodes_[each].question);
  return found;
}

bool Conditions::holds(Condition a, const Answers &answers) const {
  while (a > kAlways)
    a = answers[nodes_[a].question] ? nodes_[a].yes : nodes_[a].no;
  return a == kAlways;
}

std::optional<bool> Conditions::usually(Condition a) const {
  while (a > kAlways) {
    const std::optional<bool> &answer = questions[nodes_[a].question].usual;
    if (!answer)
      return std::nullopt;
    a = *answer ? nodes_[a].yes : nodes_[a].no;
  }
  return a == kAlways;
}

std::optional<Answers> Conditions::solve(Condition a, Answers preferred) const {
  if (a == kNever)
    return std::nullopt;
  llvm::DenseMap<Condition, std::size_t> flips{{kNever, questions.size() + 1}, {kAlways, 0}};
  const auto cost = [&](const Node &at, bool answer) {
    return flips.lookup(answer ? at.yes : at.no) + (preferred.test(at.question) == answer ? 0 : 1);
  };
  for (const Condition each : below(a))
    flips[each] = std::min(cost(nodes_[each], true), cost(nodes_[each], false));
  while (a != kAlways) {
    const Node &at = nodes_[a];
    const bool answer = cost(at, true) < cost(at, false);
    preferred[at.question] = answer;
    a = answer ? at.yes : at.no;
  }
  return preferred;
}

bool Evaluation::holds(Condition a) {
  if (known_.size() < conditions_.nodes_.size()) {
    known_.resize(conditions_.nodes_.size());
    holding_.resize(known_.size());
    known_.set(kNever).set(kAlways);
    holding_.set(kAlways);
  }
  llvm::SmallVector<Condition> path;
  while (!known_[a]) {
    path.push_back(a);
    const Conditions::Node &at = conditions_.nodes_[a];
    a = answers_[at.question] ? at.yes : at.no;
  }
  for (const Condition each : path) {
    known_.set(each);
    holding_[each] = holding_.test(a);
  }
  return holding_[a];
}

} // namespace ddplint::torchscript
