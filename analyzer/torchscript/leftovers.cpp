#include "torchscript/leftovers.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint::torchscript {

using Kind = Item::Kind;

Value Leftovers::laterValue(Machine &machine, Cell cell, const Leftover &leftover) {
  if (!leftover.some)
    return noneValue();
  const Object &object = machine.objects[cell.first];
  Id type = machine.program.types[object.type].contained[cell.second];
  if (machine.program.types[type].kind == Type::Kind::optional)
    type = machine.program.types[type].contained.front();
  const Term content = machine.terms.variable({leftover.range, leftover.sources});
  Value value = machine.unknown(type, content);
  if (machine.is(value, Kind::scalar) == kAlways)
    value = scalarValue(content);
  if (!leftover.none)
    return value;
  const Term missing = machine.terms.variable({kBoolean, leftover.sources});
  return machine.merge(machine.terms.truth(missing), noneValue(), value);
}

void Leftovers::applyTo(Machine &machine) {
  stored_containers_ = machine.containers.size();
  if (cells_.empty() && containers_.empty())
    return;
  Terms &terms = machine.terms;
  const Condition first =
      machine.conditions.ask({kStep, machine.place(), "the first step", "a later step"});
  for (const auto &[cell, leftover] : cells_) {
    if (cell.first == kNone) {
      Term &content = machine.storages[cell.second];
      content = terms.choice(first, content, terms.variable({leftover.range, leftover.sources}));
      machine.written_storages.insert(cell.second);
    } else {
      const Value later = laterValue(machine, cell, leftover);
      Value &value = machine.objects[cell.first].slots[cell.second];
      value = machine.merge(first, value, later);
    }
  }
  for (const StoredObject &stored : machine.program.objects) {
    const Object &object = machine.objects[&stored - machine.program.objects.data()];
    for (const auto &[type, value] :
         llvm::zip(machine.program.types[object.type].contained, object.slots))
      for (const Alternative &each : value)
        if (each.item.kind == Kind::container && containers_.count(each.item.id) != 0 &&
            !machine.program.types[type].contained.empty()) {
          Container &container = machine.containers[each.item.id];
          container.origin = terms.variable({.sources = kStep | kData});
          container.further = terms.choice(first, terms.number(0), terms.variable({kCount, kStep}));
          container.element_type = machine.program.types[type].contained.back();
        }
  }
}

Leftovers::Leftover Leftovers::observe(Machine &machine, Cell cell) {
  Leftover seen;
  Value value = cell.first == kNone ? scalarValue(machine.storages[cell.second])
                                    : machine.objects[cell.first].slots[cell.second];
  const Condition none = machine.is(value, Kind::none);
  llvm::erase_if(value, [](const Alternative &each) { return each.item.kind == Kind::none; });
  seen.none = none != kNever;
  seen.some = !value.empty();
  if (!seen.some)
    return seen;
  const TermFacts &facts = machine.terms[machine.term(value)];
  seen.range = facts.range;
  // DDP sends rank 0's buffers to every rank before each forward, but not plain attributes.
  const bool broadcast =
      cell.first == kNone
          ? llvm::any_of(machine.program.objects,
                         [&](const StoredObject &object) {
                           return llvm::any_of(object.slots, [&](const StoredObject::Slot &slot) {
                             return slot.role != StoredObject::Role::attribute &&
                                    slot.value.kind == Constant::Kind::tensor &&
                                    slot.value.index == cell.second;
                           });
                         })
          : machine.program.objects[cell.first].slots[cell.second].role ==
                StoredObject::Role::buffer;
  if (!broadcast)
    seen.sources |= (facts.sources | machine.conditions.sources(none)) & kVarying;
  return seen;
}

bool Leftovers::learnFrom(Machine &machine) {
  if (narrowed_)
    return false;
  std::map<Cell, Leftover> seen;
  for (const auto &[cell, leftover] : cells_)
    seen[cell] = observe(machine, cell);
  for (const Cell &cell : machine.written_slots)
    seen[cell] = observe(machine, cell);
  for (const Id storage : machine.written_storages)
    if (static_cast<std::size_t>(storage) < machine.program.tensors.size())
      seen[{kNone, storage}] = observe(machine, {kNone, storage});

  bool grew = false;
  for (const Id container : machine.written_containers)
    if (static_cast<std::size_t>(container) < stored_containers_)
      grew |= containers_.insert(container).second;
  for (const auto &[cell, now] : seen) {
    const auto [entry, added] = cells_.emplace(cell, now);
    const Leftover &old = entry->second;
    Leftover wide{old.none || now.none, old.some || now.some, old.some ? old.range : now.range,
                  old.sources | now.sources};
    if (old.some && now.some)
      wide.range = old.range.hull(now.range).boolean() ? old.range.hull(now.range)
                                                       : old.range.widen(now.range);
    grew |= added || wide != old;
    entry->second = wide;
  }
  if (grew)
    return true;
  // Widening overshoots for a counter that wraps around; what a step leaves of it is exact again.
  narrowed_ = cells_ != seen;
  cells_ = seen;
  return narrowed_;
}

} // namespace ddplint::torchscript
