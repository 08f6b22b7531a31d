#include "torchscript/container_access.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint::torchscript {
namespace {

using Kind = Item::Kind;

/// `[x] * n` is spelled out up to this many times.
constexpr double kMostRepeats = 256;

} // namespace

std::vector<Condition> ContainerAccess::hits(Term index) {
  const auto position = terms_.constant(index);
  const bool known = container_.dict || !container_.open() || (position && isExact(*position));
  return known && picksOne(machine_, index) ? matches(container_.entries, index)
                                            : std::vector<Condition>{};
}

Container ContainerAccess::shuffled(Term how) {
  Container copy = container_;
  copy.origin = terms_.opaque("shuffled", {copy.open() ? copy.origin : length(), how});
  copy.exact = 0;
  copy.sizes_of = kNone;
  if (copy.further != kNone)
    copy.further =
        terms_.opaque("length", {copy.further, how}, {.range = kCount, .positive = true});
  return copy;
}

Container ContainerAccess::slice(const Call &call) {
  const auto given = [&](std::size_t at) {
    return at < call.arguments.size() && machine_.is(call.arguments[at], Kind::none) != kAlways;
  };
  const Term step = given(3) ? machine_.term(call.arguments[3]) : terms_.number(1);
  const double stride = terms_.constant(step).value_or(0);
  Term start = given(1) ? machine_.term(call.arguments[1]) : terms_.number(stride > 0 ? 0 : -1);
  Term end = given(2) ? machine_.term(call.arguments[2])
                      : terms_.number(stride > 0 ? kInfinity : -kInfinity);
  if (container_.open() || stride == 0 || !picksOne(machine_, start) || !picksOne(machine_, end))
    return shuffled(terms_.opaque("slice", {start, end, step}));

  Container result{.entries = live()};
  const std::vector<Term> counts = positions(result.entries);
  start = fromStart(start, counts.back());
  end = fromStart(end, counts.back());
  start = stride > 0 ? terms_.compute("max", {start, terms_.number(0)})
                     : terms_.compute("min", {start, sum(counts.back(), terms_.number(-1))});
  for (std::size_t at = 0; at < result.entries.size(); ++at) {
    const Term own = counts[at];
    Condition inside = stride > 0
                           ? conditions_.without(terms_.less(own, end), terms_.less(own, start))
                           : conditions_.without(terms_.less(end, own), terms_.less(start, own));
    const Term rest = terms_.compute(
        "remainder", {terms_.compute("sub", {own, start}), terms_.number(std::abs(stride))});
    inside = conditions_.without(inside, terms_.truth(rest));
    result.entries[at].when = conditions_.both(result.entries[at].when, inside);
  }
  if (stride < 0)
    std::reverse(result.entries.begin(), result.entries.end());
  return result;
}

Container ContainerAccess::view(llvm::StringRef name, Id type) {
  Container list = container_;
  list.dict = false;
  list.made.clear();
  list.element_type = machine_.program.types[type].contained.back();
  for (Entry &entry : list.entries)
    if (name == "keys")
      entry.value = scalarValue(entry.key);
    else if (name == "items")
      entry.value =
          machine_.add(Container{{{kAlways, scalarValue(entry.key)}, {kAlways, entry.value}}});
  return list;
}

std::optional<Container> ContainerAccess::derive(const Call &call) {
  const llvm::StringRef name = call.name;
  if (name == "list" || name == "copy" || (name == "dict" && container_.dict))
    return container_;
  if (name == "slice")
    return slice(call);
  if (name == "sorted")
    return shuffled(terms_.text(name));
  if (name == "keys" || name == "values" || name == "items")
    return view(name, call.result_types.front());
  if (name != "add" && name != "mul" && name != "dict")
    return std::nullopt;
  const Value self{{kAlways, {Kind::container, id_}}};
  const Id copy =
      machine_.add(name == "add" ? container_ : Container{.dict = name == "dict"}).front().item.id;
  ContainerAccess result(machine_, copy, kAlways);
  const double repeats =
      name == "mul" ? machine_.constant(&call.arguments[1]).value_or(kInfinity) : 1;
  if (repeats > kMostRepeats)
    return shuffled(machine_.term(call.arguments[1]));
  for (int count = 0; count < repeats; ++count)
    result.extend(name == "add" ? call.arguments[1] : self);
  return result.container_;
}

void ContainerAccess::loseTrack(Term origin) {
  if (container_.open())
    return;
  container_.exact = dense() ? live().size() : 0;
  container_.origin = origin;
}

void ContainerAccess::append(Condition when, const Value &value, Term key) {
  container_.entries.push_back({conditions_.both(guard_, when), value, key});
  container_.sizes_of = kNone;
}

void ContainerAccess::extend(const Value &more) {
  for (const auto &[when, item] : more) {
    if (item.kind != Kind::container)
      continue;
    ContainerAccess other(machine_, item.id, kAlways);
    if (other.container_.open())
      loseTrack(other.length());
    Entries added = other.live();
    if (other.container_.further != kNone) {
      const Term any = terms_.variable({kCount, kFact});
      added.push_back({kAlways, other.furtherElement(any), any});
    }
    for (Entry &entry : added) {
      if (container_.dict && !other.container_.dict) // A list of pairs.
        entry = {entry.when, elementOf(machine_, entry.value, terms_.number(1)),
                 machine_.term(elementOf(machine_, entry.value, terms_.number(0)))};
      if (container_.dict)
        ContainerAccess(machine_, id_, conditions_.both(guard_, conditions_.both(when, entry.when)))
            .set(entry.key, entry.value);
      else
        append(conditions_.both(when, entry.when), entry.value);
    }
  }
}

void ContainerAccess::set(Term index, const Value &value) {
  const std::vector<Condition> hit = hits(index);
  Condition fresh = kAlways;
  for (std::size_t at = 0; at < hit.size(); ++at) {
    Value &old = container_.entries[at].value;
    old = machine_.merge(conditions_.both(guard_, hit[at]), value, old);
    fresh = conditions_.without(fresh, hit[at]);
  }
  if (container_.dict) {
    if (!picksOne(machine_, index))
      loseTrack(index);
    append(fresh, value, index);
  } else if (hit.empty()) { // Any element may now be the new value, or still the old one.
    for (Entry &entry : container_.entries)
      machine_.include(entry.value, guard_, value);
    if (container_.further != kNone)
      append(kAlways, value);
  }
}

void ContainerAccess::remove(Term index) {
  const std::vector<Condition> hit = hits(index);
  for (std::size_t at = 0; at < hit.size(); ++at) {
    Condition &when = container_.entries[at].when;
    when = conditions_.without(when, conditions_.both(guard_, hit[at]));
  }
  if (container_.open() && !container_.dict)
    container_.exact = 0;
  if (hit.empty() && (container_.open() || !picksOne(machine_, index)))
    container_ = shuffled(index);
}

void ContainerAccess::insert(Term index, const Value &value) {
  if (container_.open() || !picksOne(machine_, index)) {
    container_ = shuffled(index);
    container_.entries.insert(container_.entries.begin(), {guard_, value});
    return;
  }
  const Entries old = std::move(container_.entries);
  const std::vector<Term> counts = positions(old);
  index = fromStart(index, counts.back());
  container_.entries.clear();
  Condition pending = kAlways;
  for (std::size_t at = 0; at < old.size(); ++at) {
    const Condition here = conditions_.without(pending, terms_.less(counts[at], index));
    if (here != kNever)
      append(here, value);
    pending = conditions_.without(pending, here);
    container_.entries.push_back(old[at]);
  }
  append(pending, value);
}

void ContainerAccess::rewrite(const Entries &entries) {
  for (Entry &entry : container_.entries)
    entry.when = conditions_.without(entry.when, guard_);
  for (const Entry &entry : entries)
    append(entry.when, entry.value, entry.key);
  container_.exact = 0;
}

void ContainerAccess::noteChange() {
  machine_.written_containers.insert(id_);
  if (static_cast<std::size_t>(id_) < machine_.summarised_from && !container_.dict)
    loseTrack(machine_.summarised_trips);
}

Value ContainerAccess::takeOrSet(const Call &call) {
  const Term index = machine_.term(call.arguments[1]);
  Value result = element(index);
  if (call.arguments.size() > 2)
    result = machine_.merge(contains(index), result, call.arguments[2]);
  noteChange();
  if (call.name == "pop")
    remove(index);
  else
    set(index, result);
  return result;
}

bool ContainerAccess::change(const Call &call) {
  const llvm::StringRef name = call.name;
  if (name == "_set_item") {
    machine_.written_containers.insert(id_);
    set(machine_.term(call.arguments[1]), call.arguments[2]);
    return true;
  }
  if (!llvm::is_contained<std::initializer_list<llvm::StringRef>>(
          {"append", "extend", "add_", "update", "insert", "Delete", "clear", "reverse", "sort",
           "remove", "mul_"},
          name))
    return false;
  noteChange();
  if (name == "append") {
    append(kAlways, call.arguments[1]);
  } else if (name == "extend" || name == "add_" || name == "update") {
    extend(call.arguments[1]);
  } else if (name == "insert") {
    insert(machine_.term(call.arguments[1]), call.arguments[2]);
  } else if (name == "Delete") {
    remove(machine_.term(call.arguments[1]));
  } else if (name == "clear" || name == "reverse") {
    const Entries entries = name == "clear" ? Entries{} : live();
    rewrite({entries.rbegin(), entries.rend()});
  } else {
    container_ = shuffled(terms_.text(name));
  }
  llvm::erase_if(container_.entries, [](const Entry &entry) { return entry.when == kNever; });
  return true;
}

} // namespace ddplint::torchscript
