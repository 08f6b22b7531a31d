#include "torchscript/terms.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <sstream>

namespace ddplint::torchscript {
namespace {

/// A choice among more terms than this keeps only their range.
constexpr std::size_t kMostCases = 128;
constexpr int kMostUnknownCases = 8;
/// Strings compare as numbers from here up, clear of any that a model computes.
constexpr double kFirstTextCode = 1e15;

std::string spell(double number) {
  std::ostringstream text;
  text << number;
  return text.str();
}

Question thresholdQuestion(const TermFacts &facts, double limit, double shown, bool inclusive) {
  const std::string subject = facts.continuous || facts.uniform ? "a draw "
                              : facts.positive                  ? "a size "
                                                                : "a value ";
  Question question{facts.sources == 0 ? kFact : facts.sources};
  question.yes = subject + (inclusive ? "of at most " : "below ") + spell(shown);
  question.no = subject + (inclusive ? "above " : "of at least ") + spell(shown);
  if (facts.range.boolean() && !facts.uniform) {
    question.yes = "false";
    question.no = "true";
  } else if (std::abs(shown) >= kFirstTextCode) {
    question.yes = "one string";
    question.no = "another string";
  }
  const auto &[low, high, integer] = facts.range;
  if (facts.uniform)
    question.probability = (limit - low) / (high - low + (integer ? 1 : 0));
  if (question.assumed() && facts.typical)
    question.usual = *facts.typical < limit;
  else if (question.assumed() && facts.positive && limit <= 1)
    question.usual = false;
  return question;
}

} // namespace

Term Terms::add(TermFacts facts) {
  facts_.push_back(std::move(facts));
  return static_cast<Term>(facts_.size()) - 1;
}

Term Terms::number(double value) {
  if (std::isnan(value))
    return opaque("nan", {});
  const auto [entry, added] = numbers_.emplace(value, facts_.size());
  if (added)
    add({.range = {value, value, value == std::floor(value)}, .typical = value});
  return entry->second;
}

Term Terms::text(llvm::StringRef value) {
  const auto [entry, added] = texts_.emplace(value.str(), facts_.size());
  const double code = kFirstTextCode + 2 * static_cast<double>(texts_.size());
  if (added)
    add({.range = {code, code, true}, .typical = code, .text = value.str()});
  return entry->second;
}

Term Terms::boolean(Condition condition) { return choice(condition, number(1), number(0)); }

Term Terms::variable(TermFacts facts) {
  const bool fixed = facts.range.low == facts.range.high && facts.range.low < kFirstTextCode;
  return fixed ? number(facts.range.low) : add(std::move(facts));
}

Term Terms::opaque(llvm::StringRef name, llvm::ArrayRef<Term> arguments, TermFacts facts) {
  const auto [entry, added] = applied_.try_emplace({name.str(), arguments.vec()});
  if (!added)
    return entry->second;
  if (facts.sources == 0)
    for (const Term argument : arguments)
      facts.sources |= facts_[argument].sources;
  return entry->second = variable(std::move(facts));
}

Cases Terms::casesOf(Term term) const {
  return facts_[term].cases.empty() ? Cases{{kAlways, term}} : facts_[term].cases;
}

Term Terms::choice(Condition test, Term then, Term otherwise) {
  return choice({{test, then}, {conditions_.negate(test), otherwise}});
}

Term Terms::choice(llvm::ArrayRef<Case> cases) {
  llvm::MapVector<Term, Condition> leaves;
  for (const Case &outer : cases)
    for (const Case &inner : casesOf(outer.term))
      if (const Condition when = conditions_.both(outer.when, inner.when); when != kNever)
        leaves[inner.term] = conditions_.either(leaves.lookup(inner.term), when);
  if (leaves.size() <= 1)
    return leaves.empty() ? opaque("undefined", {}) : leaves.front().first;

  TermFacts facts{facts_[leaves.front().first].range};
  std::vector<Id> key;
  Condition covered = kNever;
  const auto unknowns = llvm::count_if(leaves, [&](auto leaf) { return !constant(leaf.first); });
  // One unknown fact or another, such as the size of this tensor or that, is just an unknown fact.
  const bool vague = llvm::all_of(leaves, [&](auto leaf) {
    return facts_[leaf.first].sources == kFact && !facts_[leaf.first].typical;
  });
  bool exact = leaves.size() <= kMostCases && unknowns <= kMostUnknownCases && !vague;
  for (const auto &[term, when] : leaves) {
    facts.range = facts.range.hull(facts_[term].range);
    facts.sources |= facts_[term].sources | conditions_.sources(when);
    key.insert(key.end(), {term, when});
    exact = exact && conditions_.both(covered, when) == kNever;
    if (!exact)
      continue;
    covered = conditions_.either(covered, when);
    facts.cases.push_back({when, term});
    if (conditions_.usually(when).value_or(false))
      facts.typical = facts_[term].typical;
  }
  if (!exact)
    facts = {.range = facts.range,
             .sources = vague ? kFact : facts.sources,
             .positive =
                 llvm::all_of(leaves, [&](auto leaf) { return facts_[leaf.first].positive; })};
  const auto [entry, added] = applied_.try_emplace({"choice", key}, facts_.size());
  if (added)
    add(std::move(facts));
  return entry->second;
}

std::optional<double> Terms::constant(Term term) const {
  const Range &range = facts_[term].range;
  return range.low == range.high ? std::optional(range.low) : std::nullopt;
}

Condition Terms::less(Term a, Term b) {
  Condition result = kNever;
  for (const Case &left : casesOf(a))
    for (const Case &right : casesOf(b))
      if (const Condition when = conditions_.both(left.when, right.when); when != kNever)
        result =
            conditions_.either(result, conditions_.both(when, plainLess(left.term, right.term)));
  return result;
}

Condition Terms::equal(Term a, Term b) {
  const Condition smaller = less(a, b);
  return conditions_.negate(conditions_.either(smaller, less(b, a)));
}

Condition Terms::plainLess(Term a, Term b) {
  if (a == b)
    return kNever;
  if (const auto limit = constant(b))
    return below(a, *limit, false);
  if (const auto limit = constant(a))
    return conditions_.negate(below(b, *limit, true));
  // One difference serves both orders, so that `a < b` and `a >= b` exclude each other.
  const Term difference = plainArithmetic("sub", std::min(a, b), std::max(a, b));
  return a < b ? below(difference, 0, false) : conditions_.negate(below(difference, 0, true));
}

Condition Terms::below(Term term, double limit, bool inclusive) {
  const double shown = limit;
  if (facts_[term].base != kNone) {
    limit -= facts_[term].offset;
    term = facts_[term].base;
  }
  const TermFacts &facts = facts_[term];
  const auto &[low, high, integer] = facts.range;
  if (low == high)
    return low < limit || (inclusive && low == limit) ? kAlways : kNever;
  if (integer)
    limit = inclusive ? std::floor(limit) + 1 : std::ceil(limit);
  else if (inclusive && !facts.continuous)
    limit = std::nextafter(limit, kInfinity);
  if (limit <= low)
    return kNever;
  if (limit > high || limit == kInfinity || (facts.continuous && limit == high))
    return kAlways;

  auto &known = thresholds_[term];
  const auto next = known.lower_bound(limit);
  if (next != known.end() && next->first == limit)
    return next->second;
  const Condition surely = next == known.begin() ? kNever : std::prev(next)->second;
  const Condition possibly = next == known.end() ? kAlways : next->second;
  Question question = thresholdQuestion(facts, limit, shown, inclusive);
  question.place = place;
  const Condition result = conditions_.choose(conditions_.ask(question), possibly, surely);
  conditions_.questions.back().meaning = result;
  return known[limit] = result;
}

} // namespace ddplint::torchscript
