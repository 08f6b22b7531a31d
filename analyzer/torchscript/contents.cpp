#include "torchscript/contents.h"

#include "support/affixes.h"
#include "torchscript/operators.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace ddplint::torchscript {
namespace {

using llvm::StringRef;
using Kind = Item::Kind;

constexpr Range kMaskType{kBoolType, kBoolType, true};
constexpr Range kIndexType{kLastIntegerType, kLastIntegerType, true};

const Tensor *firstTensor(const Machine &machine, const Call &call) {
  return call.arguments.empty() ? nullptr : onlyTensor(machine, &call.arguments.front());
}

bool given(Machine &machine, const Value *value) {
  return value != nullptr && machine.is(*value, Kind::none) != kAlways;
}

/// The entries of a list that is the same on every path.
std::optional<std::vector<Value>> plainList(Machine &machine, const Value *value) {
  if (value == nullptr || value->size() != 1 || value->front().item.kind != Kind::container)
    return std::nullopt;
  const Container &list = machine.containers[value->front().item.id];
  std::vector<Value> entries;
  for (const Container::Entry &entry : list.entries)
    if (machine.onPath(entry.when) == kAlways)
      entries.push_back(entry.value);
  if (list.open() || entries.size() != list.entries.size())
    return std::nullopt;
  return entries;
}

/// How many elements are not zero. It is at least one if the first is not, which is what lets
/// `mask` and `~mask`, or `choice == 0` and `choice == 1`, exclude being empty together.
Term countOf(Machine &machine, Term content, bool single) {
  Terms &terms = machine.terms;
  const Condition first = terms.truth(content);
  if (single || first == kNever)
    return terms.boolean(first);
  const Term mask = terms.boolean(first);
  TermFacts others{kCount};
  if (terms[mask].typical == 0)
    others.typical = 0;
  return terms.choice(first, terms.opaque("count", mask, {{1, kInfinity, true}}),
                      terms.opaque("count after", mask, others));
}

Term countOf(Machine &machine, const Value &mask) {
  const Tensor *tensor = onlyTensor(machine, &mask);
  return countOf(machine, machine.term(mask), tensor != nullptr && tensor->single());
}

Range indexRange(Machine &machine, const Call &call, StringRef name) {
  const Tensor *source = firstTensor(machine, call);
  const bool last = name == "multinomial" || machine.constant(call.named("dim")) == -1;
  return last && source != nullptr && source->width > 0 ? Range{0, source->width - 1, true}
                                                        : kCount;
}

Term draw(Machine &machine, const Call &call, StringRef name, Sources inputs) {
  Terms &terms = machine.terms;
  const auto bounds = [&](std::initializer_list<StringRef> names, Range fallback) {
    for (const StringRef each : names)
      if (given(machine, call.named(each)))
        return terms[machine.term(*call.named(each))].range;
    return fallback;
  };
  TermFacts facts{.sources = machine.draws | (inputs & kVarying)};
  if (name == "rand" || name == "rand_like" || name == "uniform") {
    const Range low = bounds({"from"}, {0, 0}), high = bounds({"to"}, {1, 1});
    facts = {.range = {low.low, high.high},
             .sources = machine.draws,
             .continuous = true,
             .uniform = low.low == low.high && high.low == high.high};
  } else if (startsWith(name, "randint") || name == "random" || name == "randperm") {
    const Range low = bounds({"low", "from"}, {0, 0}), high = bounds({"high", "to", "n"}, {});
    facts = {.range = {low.low, high.high - 1, true},
             .sources = machine.draws,
             .uniform = low.low == low.high && high.low == high.high};
  } else if (name == "bernoulli") {
    const Value *chance = call.named("p") != nullptr ? call.named("p") : &call.arguments.front();
    const Term uniform = terms.variable(
        {.range = {0, 1}, .sources = machine.draws, .continuous = true, .uniform = true});
    return terms.boolean(terms.less(uniform, machine.term(*chance)));
  } else if (name == "multinomial") {
    facts.range = indexRange(machine, call, name);
  } else if (startsWith(name, "randn")) {
    facts = {.sources = machine.draws, .continuous = true};
  }
  return terms.variable(facts);
}

/// The value that the operator puts in every element; kNone if it does no such thing.
Term filling(Machine &machine, const Call &call, StringRef name) {
  name.consume_front("new_");
  name.consume_back("_like");
  if (name == "zeros" || name == "zero" || name == "ones")
    return machine.terms.number(name == "ones" ? 1 : 0);
  if (name == "empty")
    return machine.terms.variable({.sources = kFact});
  if (name == "full" || name == "fill" || name == "copy")
    for (const StringRef argument : {"fill_value", "value", "src"})
      if (const Value *value = call.named(argument))
        return machine.term(*value);
  if (name == "tensor" || name == "as_tensor" || name == "scalar_tensor") {
    const auto list = plainList(machine, &call.arguments.front());
    if (list && list->size() == 1)
      return machine.term(list->front());
    if (machine.is(call.arguments.front(), Kind::container) == kNever)
      return machine.term(call.arguments.front());
  }
  return kNone;
}

/// A reduction over all elements, where the first one says something; else kNone.
Term reduction(Machine &machine, const Call &call, StringRef name, Term first) {
  Terms &terms = machine.terms;
  const Tensor *source = firstTensor(machine, call);
  const bool single = source != nullptr && source->single();
  if (given(machine, call.named("dim")) || call.named("other") != nullptr)
    return kNone;
  if (name == "any")
    return terms.boolean(terms.truth(countOf(machine, first, single)));
  if (name == "all")
    return terms.compute("not", countOf(machine, terms.compute("not", first), single));
  if (name == "count_nonzero" || (name == "sum" && terms[first].range.boolean()))
    return countOf(machine, first, single);
  return single && (name == "sum" || name == "mean" || name == "max" || name == "min") ? first
                                                                                       : kNone;
}

Range opaqueRange(Machine &machine, const Call &call, StringRef name, std::size_t result,
                  const Range &first) {
  if (operators::returnsBooleans(name))
    return kBoolean;
  if (name == "one_hot")
    return kBoolean;
  if (operators::returnsIntegers(name, result, call.result_types.size()))
    return indexRange(machine, call, name);
  if (name == "sigmoid" || name == "softmax")
    return {0, 1};
  if (name == "mean")
    return {first.low, first.high};
  if (name == "max" || name == "min" || name == "amax" || name == "amin" || name == "index" ||
      name == "index_select" || name == "gather" || name == "topk" || name == "sort")
    return first;
  if (operators::neverNegative(name) || ((name == "sum" || name == "cumsum") && first.low >= 0))
    return {0, kInfinity, name == "sum" && first.integer};
  return {};
}

void describeDtype(Machine &machine, const Call &call, StringRef name, std::size_t result,
                   Tensor &tensor) {
  const Tensor *source = firstTensor(machine, call);
  const Tensor *lender =
      name == "to" || name == "type_as" ? onlyTensor(machine, call.named("other")) : nullptr;
  const bool logic = startsWith(name, "bitwise_") || startsWith(name, "__");
  if (given(machine, call.named("dtype")))
    tensor.dtype = machine.terms[machine.term(*call.named("dtype"))].range;
  else if (operators::returnsBooleans(name))
    tensor.dtype = kMaskType;
  else if (operators::returnsIntegers(name, result, call.result_types.size()))
    tensor.dtype = kIndexType;
  else if (call.named("other") != nullptr && (name == "to" || name == "type_as"))
    tensor.dtype = lender != nullptr ? lender->dtype : kCount;
  else if (source != nullptr &&
           (logic || operators::keepsElements(name) || endsWith(name, "_like") ||
            startsWith(name, "new_") || name == "select" || name == "slice" || name == "index"))
    tensor.dtype = source->dtype;
}

void describeSizes(Machine &machine, const Call &call, StringRef name, Tensor &tensor) {
  const Tensor *source = firstTensor(machine, call);
  if (const auto list = plainList(machine, call.named("size"))) {
    std::vector<double> sizes;
    for (const Value &size : *list)
      if (const auto known = machine.constant(&size); known && *known >= 0)
        sizes.push_back(*known);
    if (sizes.size() == list->size() && !name.contains("sample"))
      tensor.sizes = sizes;
  } else if (name == "NumToTensor" || name == "scalar_tensor" ||
             (name == "tensor" && machine.is(call.arguments.front(), Kind::scalar) == kAlways)) {
    tensor.sizes.emplace();
  } else if (source != nullptr) {
    const bool with_number = call.arguments.size() > 1 && call.named("other") != nullptr &&
                             machine.is(call.arguments[1], Kind::scalar) == kAlways;
    if (operators::keepsShape(name) || with_number) {
      tensor.sizes = source->sizes;
      tensor.width = source->width;
      tensor.shape = source->shape;
    }
  }
  if (const Tensor *weight = onlyTensor(machine, call.named("weight"));
      name == "linear" && weight != nullptr && weight->sizes && weight->sizes->size() == 2)
    tensor.width = weight->sizes->front();
  if (tensor.sizes && !tensor.sizes->empty())
    tensor.width = tensor.sizes->back();
}

/// Where the operator makes a size out of values.
bool startExtent(Machine &machine, const Call &call, StringRef name, Tensor &tensor) {
  const auto set = [&](Term extent, double axis) {
    tensor.extent = extent;
    tensor.axis = axis;
    return true;
  };
  const auto varies = [&](Term term) { return (machine.terms[term].sources & kVarying) != 0; };
  if (startsWith(name, "nonzero") || name == "argwhere" ||
      (name == "where" && call.arguments.size() == 1))
    return set(countOf(machine, call.arguments.front()), 0);
  if (name == "masked_select")
    return set(countOf(machine, call.arguments[1]), 0);
  if (operators::selectsByValue(name))
    return set(
        machine.terms.opaque(name, machine.term(call.arguments.front()), {{1, kInfinity, true}}),
        0);
  if (name == "slice" && call.arguments.size() > 3) {
    const Term length = machine.terms.opaque(
        name, {machine.term(call.arguments[2]), machine.term(call.arguments[3])}, {kCount});
    return varies(length) && set(length, machine.constant(call.named("dim")).value_or(0));
  }
  const auto list = plainList(machine, call.named(name == "index" ? "indices" : "size"));
  for (std::size_t axis = 0; list && axis < list->size(); ++axis) {
    const Value &entry = (*list)[axis];
    const Tensor *index = onlyTensor(machine, &entry);
    const Term extent = index == nullptr            ? machine.term(entry)
                        : index->dtype == kMaskType ? countOf(machine, entry)
                                                    : index->extent;
    if (extent != kNone && varies(extent))
      return set(extent, static_cast<double>(axis));
  }
  return false;
}

void describeExtent(Machine &machine, const Call &call, StringRef name, Tensor &tensor) {
  if (startExtent(machine, call, name, tensor) || name == "cat" || name == "stack" || tensor.sizes)
    return;
  const auto dim = machine.constant(call.named("dim"));
  for (const Value &argument : call.arguments) {
    const Tensor *source = onlyTensor(machine, &argument);
    if (source != nullptr && source->extent != kNone) {
      const bool drops =
          (operators::reduces(name) && call.named("other") == nullptr) || name == "select";
      if (drops && (!dim || *dim == source->axis))
        return;
      tensor.extent = source->extent;
      tensor.axis = name == "index_select" ? dim.value_or(0) : source->axis;
      return;
    }
    if (operators::keepsShape(name))
      return;
  }
}

} // namespace

const Tensor *onlyTensor(const Machine &machine, const Value *value) {
  if (value == nullptr || value->size() != 1 || value->front().item.kind != Kind::tensor)
    return nullptr;
  return &machine.tensors[value->front().item.id];
}

Term resultContent(Machine &machine, const Call &call, StringRef name, std::size_t result) {
  Terms &terms = machine.terms;
  std::vector<Term> arguments;
  Sources sources = 0;
  for (const Value &argument : call.arguments) {
    arguments.push_back(machine.term(argument));
    sources |= terms[arguments.back()].sources;
  }
  if (arguments.empty())
    return terms.variable({.sources = kFact});
  const Term first = arguments.front();
  if (operators::drawsAtRandom(name))
    return draw(machine, call, name, sources);
  if (endsWith(name, "dropout"))
    return terms.variable({.sources = sources | machine.draws});
  if (const Term filled = filling(machine, call, name); filled != kNone)
    return filled;
  if (operators::keepsElements(name))
    return first;
  // A job in which these fire is broken in another way, so assume that they do not.
  if (name == "isnan" || name == "isinf" || name == "isfinite" || name == "isposinf" ||
      name == "isneginf")
    return terms.opaque(name, first, {kBoolean, kFact, name == "isfinite" ? 1 : 0});
  if (const Term reduced = reduction(machine, call, name, first); reduced != kNone)
    return reduced;
  if (call.named("dim") == nullptr)
    if (const Term computed = terms.compute(name, arguments); computed != kNone)
      return computed;
  arguments.push_back(terms.number(static_cast<double>(result)));
  TermFacts facts{opaqueRange(machine, call, name, result, terms[first].range)};
  if (const auto &typical = terms[first].typical; typical && name == "sigmoid")
    facts.typical = 1 / (1 + std::exp(-*typical));
  if (name == "any" || name == "all")
    facts.typical = terms[first].typical;
  return terms.opaque(name, arguments, facts);
}

void describeResult(Machine &machine, const Call &call, StringRef name, std::size_t result,
                    Tensor &tensor) {
  describeDtype(machine, call, name, result, tensor);
  describeSizes(machine, call, name, tensor);
  describeExtent(machine, call, name, tensor);
}

} // namespace ddplint::torchscript
