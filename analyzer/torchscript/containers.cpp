#include "torchscript/container_access.h"
#include "torchscript/tensors.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint::torchscript {
namespace {

using Kind = Item::Kind;

Value construct(Machine &machine, const Call &call) {
  const bool dict = call.name == "DictConstruct" || call.name == "dict";
  Container container{.dict = dict, .type = call.result_types.front()};
  for (std::size_t at = 0; at < call.arguments.size(); ++at) {
    const Term key = dict ? machine.term(call.arguments[at++]) : kNone;
    container.entries.push_back({kAlways, call.arguments[at], key});
  }
  return machine.add(std::move(container));
}

} // namespace

std::optional<Results> ContainerAccess::apply(const Call &call) {
  if (auto result = read(call))
    return Results{*result};
  if (auto result = derive(call))
    return Results{machine_.add(std::move(*result))};
  if (call.name == "pop" || call.name == "setdefault")
    return Results{takeOrSet(call)};
  if (!change(call))
    return std::nullopt;
  return Results(call.result_types.size(), Value{{kAlways, {Kind::container, id_}}});
}

Value ContainerAccess::element(Term index) {
  const Entries entries = live();
  const auto position = terms_.constant(index);
  if (container_.dict ? container_.open() && !(position && contains(index) == kAlways)
                      : container_.open() && !(position && isExact(*position)))
    return anyElement(index);
  if (!picksOne(machine_, index))
    return anyElement(index);
  Value result;
  const std::vector<Condition> found = matches(entries, index);
  for (std::size_t at = 0; at < entries.size(); ++at)
    machine_.include(result, found[at], entries[at].value);
  return result;
}

void ContainerAccess::require(Term index) {
  if (container_.open() || !picksOne(machine_, index))
    return;
  Condition missing = guard_;
  for (const Condition found : matches(live(), index))
    missing = conditions_.without(missing, found);
  if (missing != kNever)
    machine_.trace.requirements.push_back(conditions_.negate(missing));
}

ContainerAccess::Entries ContainerAccess::live() {
  Entries entries;
  for (const Entry &entry : container_.entries)
    if (const Condition when = machine_.onPath(entry.when); when != kNever)
      entries.push_back({when, entry.value, entry.key});
  return entries;
}

bool ContainerAccess::dense() {
  return !container_.open() &&
         llvm::all_of(live(), [](const Entry &entry) { return entry.when == kAlways; });
}

bool ContainerAccess::isExact(double position) {
  if (position >= 0)
    return position < static_cast<double>(container_.exact);
  return position == -1 && !live().empty() && container_.further == kNone;
}

Term ContainerAccess::sum(Term a, Term b) { return terms_.compute("add", {a, b}); }

std::vector<Term> ContainerAccess::positions(const Entries &entries) {
  std::vector<Term> counts{terms_.number(0)};
  for (const Entry &entry : entries)
    counts.push_back(sum(counts.back(), terms_.boolean(entry.when)));
  return counts;
}

Term ContainerAccess::fromStart(Term index, Term length) {
  const Condition negative = terms_.less(index, terms_.number(0));
  return negative == kNever ? index : terms_.choice(negative, sum(index, length), index);
}

std::vector<Condition> ContainerAccess::matches(const Entries &entries, Term index) {
  std::vector<Condition> found(entries.size(), kNever);
  if (container_.dict) {
    for (std::size_t at = 0; at < entries.size(); ++at)
      found[at] = conditions_.both(entries[at].when, terms_.equal(entries[at].key, index));
  } else if (terms_.constant(index) == -1) {
    Condition later = kNever;
    for (std::size_t at = entries.size(); at-- > 0;) {
      found[at] = conditions_.without(entries[at].when, later);
      later = conditions_.either(later, entries[at].when);
    }
  } else {
    const std::vector<Term> counts = positions(entries);
    index = fromStart(index, counts.back());
    for (std::size_t at = 0; at < entries.size(); ++at)
      found[at] = conditions_.both(entries[at].when, terms_.equal(counts[at], index));
  }
  return found;
}

Value ContainerAccess::anyElement(Term index) {
  Value result;
  for (const Entry &entry : live())
    if (!container_.dict || !terms_.constant(index) || !terms_.constant(entry.key) ||
        entry.key == index)
      machine_.include(result, entry.when, entry.value);
  if (container_.further != kNone)
    machine_.include(result, kAlways, furtherElement(index));
  // Being None excludes being anything else, so that one takes a question.
  const Condition none = machine_.is(result, Kind::none);
  if (none == kNever || result.size() == 1)
    return result;
  llvm::erase_if(result, [](const Alternative &each) { return each.item.kind == Kind::none; });
  const Term is_none = terms_.opaque("is none", {terms_.number(id_), index}, {kBoolean, kFact});
  return machine_.merge(conditions_.both(none, terms_.truth(is_none)), noneValue(), result);
}

Value ContainerAccess::furtherElement(Term index) {
  if (container_.sizes_of != kNone)
    return scalarValue(sizeOf(machine_, container_.sizes_of, index));
  if (container_.made.count(index) == 0)
    container_.made[index] =
        container_.pieces_of.empty()
            ? machine_.unknown(container_.element_type,
                               terms_.opaque("element", {container_.origin, index}))
            : pieceOf(machine_, container_.pieces_of, index);
  return container_.made[index];
}

Term ContainerAccess::length() {
  const Entries entries = live();
  if (!container_.open())
    return positions(entries).back();
  if (entries.empty())
    return container_.further == kNone ? terms_.number(0) : container_.further;
  Condition some = kNever;
  for (const Entry &entry : entries)
    some = conditions_.either(some, entry.when);
  const Term origin = container_.further == kNone ? container_.origin : container_.further;
  const Term count = terms_.opaque(
      "length", {origin, terms_.number(id_), terms_.number(static_cast<double>(entries.size()))},
      {{1, kInfinity, true}});
  return terms_.choice(some, count, container_.further == kNone ? terms_.number(0) : origin);
}

Condition ContainerAccess::contains(Term wanted) {
  Condition found = kNever;
  for (const Entry &entry : live()) {
    const Term own = container_.dict ? entry.key : machine_.term(entry.value);
    found = conditions_.either(found, conditions_.both(entry.when, terms_.equal(own, wanted)));
  }
  if (!container_.open() || found == kAlways)
    return found;
  const Sources sources = container_.dict ? kFact : 0;
  return conditions_.either(
      found,
      terms_.truth(terms_.opaque("contains", {container_.origin, wanted}, {kBoolean, sources})));
}

std::optional<Value> ContainerAccess::reduce(llvm::StringRef name) {
  const bool logic = name == "any" || name == "all";
  const llvm::StringRef step = name == "any"   ? "or"
                               : name == "all" ? "and"
                               : name == "sum" ? "add"
                                               : name;
  Term result = logic || name == "sum" ? terms_.number(name == "all" ? 1 : 0) : kNone;
  if (container_.open() || (result == kNone && (!dense() || live().empty())))
    return std::nullopt;
  for (const Entry &entry : live()) {
    if (machine_.is(entry.value, Kind::tensor) != kNever)
      return std::nullopt;
    const Term own = machine_.term(entry.value);
    const Term next = result == kNone ? own : terms_.compute(step, {result, own});
    if (next == kNone)
      return std::nullopt;
    result = result == kNone ? next : terms_.choice(entry.when, next, result);
  }
  return scalarValue(result);
}

std::optional<Value> ContainerAccess::read(const Call &call) {
  const llvm::StringRef name = call.name;
  const auto argument = [&] { return machine_.term(call.arguments[1]); };
  if (name == "__getitem__" || name == "TupleIndex") {
    require(argument());
    return element(argument());
  }
  if (name == "len")
    return scalarValue(length());
  if (name == "__contains__")
    return scalarValue(terms_.boolean(contains(argument())));
  if (name == "get")
    return machine_.merge(contains(argument()), element(argument()),
                          call.arguments.size() > 2 ? call.arguments[2] : noneValue());
  if (name == "EnumName" || name == "EnumValue")
    return element(terms_.number(name == "EnumName" ? 0 : 1));
  if (call.arguments.size() == 1 &&
      (name == "min" || name == "max" || name == "sum" || name == "any" || name == "all"))
    return reduce(name);
  if ((name == "eq" || name == "ne") && call.arguments[1].size() == 1)
    return compare(call.arguments[1].front().item, name == "eq");
  return std::nullopt;
}

std::optional<Value> ContainerAccess::compare(Item item, bool wanted) {
  if (item.kind != Kind::container)
    return std::nullopt;
  ContainerAccess other(machine_, item.id, kAlways);
  if (container_.dict || !dense() || !other.dense())
    return std::nullopt;
  const Entries left = live(), right = other.live();
  Condition same = left.size() == right.size() ? kAlways : kNever;
  for (const auto &[a, b] : llvm::zip(left, right))
    same = conditions_.both(same, terms_.equal(machine_.term(a.value), machine_.term(b.value)));
  return scalarValue(terms_.boolean(wanted ? same : conditions_.negate(same)));
}

bool picksOne(const Machine &machine, Term index) {
  const TermFacts &facts = machine.terms[index];
  if (!facts.cases.empty())
    return llvm::all_of(facts.cases,
                        [&](const Case &each) { return picksOne(machine, each.term); });
  return machine.terms.constant(index) || facts.typical ||
         (facts.sources != 0 && (facts.sources & kFact) == 0) ||
         ((facts.sources & kVarying) != 0 && facts.range.high < kInfinity);
}

Value elementOf(Machine &machine, const Value &container, Term index) {
  Value result;
  for (const auto &[when, item] : container)
    if (item.kind == Kind::container)
      machine.include(result, when, ContainerAccess(machine, item.id, when).element(index));
  return result;
}

std::optional<Results> applyToContainer(Machine &machine, const Call &call) {
  if (call.name == "ListConstruct" || call.name == "TupleConstruct" ||
      call.name == "DictConstruct" || (call.name == "dict" && call.arguments.empty()))
    return Results{construct(machine, call)};
  Results results(call.result_types.size());
  if (call.name == "ListUnpack" || call.name == "TupleUnpack") {
    for (std::size_t at = 0; at < results.size(); ++at)
      results[at] =
          elementOf(machine, call.arguments[0], machine.terms.number(static_cast<double>(at)));
    return results;
  }
  if (call.arguments.empty() || machine.is(call.arguments[0], Kind::container) == kNever)
    return std::nullopt;
  for (const auto &[when, item] : call.arguments[0]) {
    if (item.kind != Kind::container)
      continue;
    const std::optional<Results> own = ContainerAccess(machine, item.id, when).apply(call);
    if (!own)
      return std::nullopt;
    for (std::size_t at = 0; at < results.size(); ++at)
      machine.include(results[at], when, (*own)[at]);
  }
  return results;
}

} // namespace ddplint::torchscript
