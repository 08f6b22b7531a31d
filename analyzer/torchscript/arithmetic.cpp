// The elementwise operators on terms.
#include "support/affixes.h"
#include "torchscript/terms.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringSwitch.h>

#include <array>
#include <cmath>

namespace ddplint::torchscript {
namespace {

using llvm::StringRef;

/// Beyond this many pairs of cases, an operation keeps only the range of its result.
constexpr std::size_t kMostPairs = 256;
constexpr double kMostValuesSpelled = 16;

StringRef canonical(StringRef name) {
  return llvm::StringSwitch<StringRef>(name)
      .Case("less", "lt")
      .Case("less_equal", "le")
      .Case("greater", "gt")
      .Case("greater_equal", "ge")
      .Case("not_equal", "ne")
      .Case("__not__", "not")
      .Case("logical_not", "not")
      .Case("logical_and", "and")
      .Case("logical_or", "or")
      .Case("logical_xor", "xor")
      .Case("__and__", "bit_and")
      .Case("__iand__", "bit_and")
      .Case("bitwise_and", "bit_and")
      .Case("__or__", "bit_or")
      .Case("__ior__", "bit_or")
      .Case("bitwise_or", "bit_or")
      .Case("__xor__", "bit_xor")
      .Case("__ixor__", "bit_xor")
      .Case("bitwise_xor", "bit_xor")
      .Case("subtract", "sub")
      .Case("multiply", "mul")
      .Case("divide", "div")
      .Case("true_divide", "div")
      .Case("floor_divide", "floordiv")
      .Case("fmod", "remainder")
      .Case("minimum", "min")
      .Case("clamp_max", "min")
      .Case("maximum", "max")
      .Case("clamp_min", "max")
      .Case("Int", "trunc")
      .Case("IntImplicit", "trunc")
      .Default(name);
}

bool isUnary(StringRef name) {
  static constexpr std::array<StringRef, 8> kNames{"floor", "ceil", "trunc", "round",
                                                   "abs",   "sqrt", "exp",   "log"};
  return llvm::is_contained(kNames, name);
}

bool isBinary(StringRef name) {
  static constexpr std::array<StringRef, 9> kNames{"add",       "sub", "mul", "div", "floordiv",
                                                   "remainder", "pow", "min", "max"};
  return llvm::is_contained(kNames, name);
}

/// A unary operator ignores `b`.
double evaluate(StringRef name, double a, double b) {
  return llvm::StringSwitch<double>(name)
      .Case("add", a + b)
      .Case("sub", a - b)
      .Case("mul", a == 0 || b == 0 ? 0 : a * b)
      .Case("div", a / b)
      .Case("floordiv", std::floor(a / b))
      .Case("remainder", a - b * std::floor(a / b))
      .Case("pow", std::pow(a, b))
      .Case("min", std::min(a, b))
      .Case("max", std::max(a, b))
      .Case("floor", std::floor(a))
      .Case("ceil", std::ceil(a))
      .Case("trunc", std::trunc(a))
      .Case("round", std::nearbyint(a))
      .Case("abs", std::abs(a))
      .Case("sqrt", std::sqrt(a))
      .Case("exp", std::exp(a))
      .Default(std::log(a));
}

Range rangeOf(StringRef name, const Range &a, const Range &b) {
  const bool rounds =
      name == "floordiv" || name == "floor" || name == "ceil" || name == "trunc" || name == "round";
  const bool divides = name == "div" || name == "sqrt" || name == "exp" || name == "log";
  const bool integer = rounds || (!divides && name != "pow" && a.integer && b.integer);
  const Range unbounded{-kInfinity, kInfinity, integer};
  if (name == "abs")
    return {0, std::max(-a.low, a.high), integer};
  if (name == "remainder")
    return b.low > 0 ? Range{0, b.high - (integer ? 1 : 0), integer} : unbounded;
  if (name == "pow" || ((name == "div" || name == "floordiv") && b.low <= 0 && b.high >= 0))
    return a.low >= 0 && b.low >= 0 ? Range{0, kInfinity, integer} : unbounded;
  // The others are monotonic in each argument, so the corners bound them.
  Range result{kInfinity, -kInfinity, integer};
  for (const double left : {a.low, a.high})
    for (const double right : {b.low, b.high})
      if (const double corner = evaluate(name, left, right); !std::isnan(corner))
        result = result.hull({corner, corner, integer});
  return result.low < result.high || (result.low == result.high && std::isfinite(result.low) &&
                                      name != "log" && name != "sqrt")
             ? result
             : unbounded;
}

} // namespace

Term Terms::plainArithmetic(StringRef name, Term a, Term b) {
  const auto left = constant(a), right = constant(b);
  if (left && right)
    return number(evaluate(name, *left, *right));
  if (left && (name == "add" || name == "mul"))
    return plainArithmetic(name, b, a);
  if (right && name == "sub")
    return plainArithmetic("add", a, number(-*right));
  if (right && *right == (name == "add" ? 0 : 1) &&
      (name == "add" || name == "mul" || name == "div"))
    return a;

  const TermFacts &first = facts_[a], &second = facts_[b];
  Range operand = first.range;
  if (first.continuous && (name == "floor" || name == "trunc"))
    operand.high = std::nextafter(operand.high, -kInfinity);
  TermFacts facts{rangeOf(name, operand, second.range)};
  if (operand.integer && facts.range.integer && isUnary(name) && name != "abs")
    return a;
  if (first.typical && second.typical)
    facts.typical = evaluate(name, *first.typical, *second.typical);
  if (right && std::isfinite(*right) && first.cases.empty()) {
    const bool scales = (name == "mul" || name == "div") && *right != 0;
    facts.continuous = first.continuous && (scales || name == "add");
    facts.uniform = first.uniform && facts.continuous;
    if (name == "add") {
      facts.base = first.base == kNone ? a : first.base;
      facts.offset = first.offset + *right;
    }
  }
  facts.positive = name == "mul" && first.positive && (second.positive || second.range.low >= 1);
  return opaque(name, {a, b}, facts);
}

Term Terms::arithmetic(StringRef name, Term a, Term b) {
  Cases lefts = casesOf(a);
  const Cases rights = casesOf(b);
  // Spelling out a small draw keeps `pick % 2` in step with `pick`.
  if (const Range range = facts_[a].range; (name == "remainder" || name == "floordiv") &&
                                           range.integer && constant(b) &&
                                           range.high - range.low < kMostValuesSpelled) {
    lefts.clear();
    for (int offset = 0; range.low + offset <= range.high; ++offset)
      lefts.push_back({equal(a, number(range.low + offset)), number(range.low + offset)});
  }
  // Counters are worth following case by case. Activations would only drag conditions along.
  const auto spreads = [&](const Cases &numbers, const Cases &other) {
    const auto known = [&](const Case &each) { return constant(each.term).has_value(); };
    return llvm::all_of(numbers, known) && (other.size() > 1 || known(other.front()));
  };
  if (!(spreads(lefts, rights) || spreads(rights, lefts)) ||
      lefts.size() * rights.size() > kMostPairs)
    return plainArithmetic(name, a, b);
  Cases results;
  for (const Case &left : lefts)
    for (const Case &right : rights)
      if (const Condition when = conditions_.both(left.when, right.when); when != kNever)
        results.push_back({when, plainArithmetic(name, left.term, right.term)});
  return choice(results);
}

Term Terms::computeText(StringRef name, llvm::ArrayRef<Term> arguments) {
  std::vector<std::string> words;
  for (const Term argument : arguments) {
    const TermFacts &facts = facts_[argument];
    if (facts.text)
      words.push_back(*facts.text);
    else if (constant(argument) && facts.range.integer && (name == "str" || name == "format"))
      words.push_back(std::to_string(std::llround(facts.range.low)));
    else
      break;
  }
  if (words.empty())
    return kNone;
  const StringRef first = words.front();
  if (name == "str")
    return text(first);
  if (name == "len")
    return number(static_cast<double>(first.size()));
  if (name == "lower" || name == "upper")
    return text(name == "lower" ? first.lower() : first.upper());
  if (name == "format" && words.size() == arguments.size()) {
    std::string result;
    StringRef rest = first;
    for (const std::string &word : llvm::drop_begin(words)) {
      result.append(rest.split("{}").first).append(word);
      rest = rest.split("{}").second;
    }
    return text(result.append(rest));
  }
  // torch's layers test such a message for emptiness to choose their path.
  if (name == "format" && !first.trim("{}").empty())
    return opaque(name, arguments, {.range = kInteger, .positive = true});
  if (words.size() < 2)
    return kNone;
  if (name == "add")
    return text(words[0] + words[1]);
  if (name == "startswith" || name == "endswith")
    return number(name == "startswith" ? startsWith(first, words[1]) : endsWith(first, words[1]));
  if (name == "find")
    return number(first.contains(words[1]) ? static_cast<double>(first.find(words[1])) : -1);
  return kNone;
}

Term Terms::computeLogic(StringRef name, llvm::ArrayRef<Term> arguments) {
  const Term a = arguments.front();
  if (name == "Bool" || name == "is_nonzero")
    return boolean(truth(a));
  if (name == "not" || (name == "bitwise_not" && facts_[a].range.boolean()))
    return boolean(conditions_.negate(truth(a)));
  if (arguments.size() != 2)
    return kNone;
  const Term b = arguments.back();
  if (name == "lt" || name == "gt")
    return boolean(name == "lt" ? less(a, b) : less(b, a));
  if (name == "ge" || name == "le")
    return boolean(conditions_.negate(name == "ge" ? less(a, b) : less(b, a)));
  if (name == "eq" || name == "ne")
    return boolean(name == "eq" ? equal(a, b) : conditions_.negate(equal(a, b)));
  if (name.consume_front("bit_") && !(facts_[a].range.boolean() && facts_[b].range.boolean()))
    return kNone;
  if (name != "and" && name != "or" && name != "xor")
    return kNone;
  const Condition left = truth(a), right = truth(b);
  return boolean(name == "and"  ? conditions_.both(left, right)
                 : name == "or" ? conditions_.either(left, right)
                                : conditions_.choose(left, conditions_.negate(right), right));
}

Term Terms::compute(StringRef name, llvm::ArrayRef<Term> arguments) {
  if (arguments.empty())
    return kNone;
  name = canonical(name);
  if (name == "len") {
    Cases lengths;
    for (const auto &[when, term] : casesOf(arguments.front()))
      lengths.push_back(
          {when, facts_[term].text
                     ? computeText(name, term)
                     : opaque(name, term, {{facts_[term].positive ? 1.0 : 0.0, kInfinity, true}})});
    return choice(lengths);
  }
  if (const Term result = computeText(name, arguments); result != kNone)
    return result;
  if (const Term result = computeLogic(name, arguments); result != kNone)
    return result;
  const Term a = arguments.front();
  if (facts_[a].text)
    return kNone;
  if (arguments.size() == 1 && name == "neg")
    return arithmetic("mul", a, number(-1));
  if (arguments.size() == 1 && isUnary(name))
    return arithmetic(name, a, number(0));
  if (arguments.size() == 2 && isBinary(name))
    return arithmetic(name, a, arguments[1]);
  if (arguments.size() == 1 && name == "Float")
    return a;
  if (arguments.size() == 3 && name == "__derive_index")
    return arithmetic("add", arguments[1], arithmetic("mul", a, arguments[2]));
  if (arguments.size() == 3 && name == "__range_length") {
    const Term steps = arithmetic("div", arithmetic("sub", arguments[1], a), arguments[2]);
    return arithmetic("max", arithmetic("ceil", steps, number(0)), number(0));
  }
  // The tensor forms take a factor for their second argument.
  if (arguments.size() == 3 && (name == "add" || name == "sub"))
    return arithmetic(name, a, arithmetic("mul", arguments[1], arguments[2]));
  if (arguments.size() == 3 && name == "rsub")
    return arithmetic("sub", arguments[1], arithmetic("mul", a, arguments[2]));
  return kNone;
}

} // namespace ddplint::torchscript
