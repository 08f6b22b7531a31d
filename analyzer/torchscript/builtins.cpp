#include "torchscript/builtins.h"

#include "torchscript/containers.h"
#include "torchscript/tensors.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint::torchscript {
namespace {

using llvm::StringRef;
using Kind = Item::Kind;

void setAttribute(Machine &machine, const Call &call) {
  for (const auto &[when, item] : call.arguments[0]) {
    if (item.kind != Kind::object)
      continue;
    Object &object = machine.objects[item.id];
    const Id slot = machine.program.slot(object.type, call.instruction.name);
    if (slot == kNone || machine.onPath(object.slots[slot]) == call.arguments[1])
      continue;
    object.slots[slot] = machine.merge(machine.conditions.both(machine.path, when),
                                       call.arguments[1], object.slots[slot]);
    if (static_cast<std::size_t>(item.id) >= machine.program.objects.size())
      continue;
    machine.written_slots.insert({item.id, slot});
    if (machine.program.objects[item.id].slots[slot].role == StoredObject::Role::parameter)
      machine.giveUp("forward replaces the parameter " + call.instruction.name);
  }
}

/// `modules[key]` of a ModuleList or ModuleDict, with a key that is known only at run time.
Value moduleAt(Machine &machine, const Call &call) {
  const Term key = machine.term(call.arguments[1]);
  Container table{.dict = true};
  for (const Alternative &each : call.arguments[0]) {
    const Object &object = machine.objects[each.item.id];
    for (const auto &[name, module] :
         llvm::zip(machine.program.types[object.type].fields, object.slots))
      if (machine.is(module, Kind::object) != kNever)
        table.entries.push_back({each.when, module, machine.terms.text(name)});
    if (machine.program.types[object.type].name.find("ModuleDict") == std::string::npos)
      table.dict = false;
  }
  return elementOf(machine, machine.add(std::move(table)), key);
}

bool hasType(const Machine &machine, Item item, Id type_id) {
  const Type &type = machine.program.types[type_id];
  switch (type.kind) {
  case Type::Kind::optional:
  case Type::Kind::either:
    return (item.kind == Kind::none && type.kind == Type::Kind::optional) ||
           llvm::any_of(type.contained, [&](Id each) { return hasType(machine, item, each); });
  case Type::Kind::none:
    return item.kind == Kind::none;
  case Type::Kind::tensor:
    return item.kind == Kind::tensor;
  case Type::Kind::list:
  case Type::Kind::tuple:
  case Type::Kind::dict:
    return item.kind == Kind::container &&
           machine.containers[item.id].dict == (type.kind == Type::Kind::dict);
  case Type::Kind::object:
    return item.kind == Kind::object && machine.objects[item.id].type == type_id;
  case Type::Kind::other:
    return item.kind != Kind::none || type.name == "Any";
  case Type::Kind::text:
    return item.kind == Kind::scalar &&
           (machine.terms[item.id].text || !machine.terms.constant(item.id));
  default:
    return item.kind == Kind::scalar && !machine.terms[item.id].text;
  }
}

Value ofType(const Machine &machine, const Value &value, llvm::ArrayRef<Id> types) {
  Value kept;
  for (const Alternative &each : value)
    if (llvm::any_of(types, [&](Id type) { return hasType(machine, each.item, type); }))
      kept.push_back(each);
  return kept;
}

Condition identical(Machine &machine, const Value &a, const Value &b) {
  Conditions &conditions = machine.conditions;
  Condition same = kNever;
  for (const Alternative &left : a)
    for (const Alternative &right : b) {
      const bool scalars = left.item.kind == Kind::scalar && right.item.kind == Kind::scalar;
      const Condition equal = scalars ? machine.terms.equal(left.item.id, right.item.id)
                              : left.item == right.item ? kAlways
                                                        : kNever;
      same =
          conditions.either(same, conditions.both(equal, conditions.both(left.when, right.when)));
    }
  return same;
}

void setGradMode(Machine &machine, Condition enabled) {
  if (machine.onPath(machine.grad_enabled) != kNever && machine.onPath(enabled) != kAlways)
    machine.grad_disabled_at = machine.place();
  machine.grad_enabled = machine.conditions.choose(machine.path, enabled, machine.grad_enabled);
}

/// The instructions of the language itself.
std::optional<Results> applyLanguage(Machine &machine, const Call &call) {
  const StringRef name = call.name;
  Terms &terms = machine.terms;
  const auto truth = [&](Condition condition) {
    return Results{scalarValue(terms.boolean(condition))};
  };
  if (name == "GetAttr")
    return Results{attributeOf(machine, call.arguments[0], call.instruction.name)};
  if (name == "CreateObject") {
    const Id type = call.result_types.front();
    machine.objects.push_back(
        {type, std::vector<Value>(machine.program.types[type].fields.size()), machine.place()});
    return Results{{{kAlways, {Kind::object, static_cast<Id>(machine.objects.size()) - 1}}}};
  }
  if (name == "ModuleContainerIndex")
    return Results{moduleAt(machine, call)};
  if (name == "unchecked_cast" || name == "_unwrap_optional" || name == "unchecked_unwrap_optional")
    return Results{ofType(machine, call.arguments[0], call.result_types)};
  if (name == "wait" || name == "awaitable_wait" || name == "awaitable_nowait")
    return Results{call.arguments[0]};
  if (name == "isinstance") {
    Condition is = kNever;
    for (const Alternative &each : ofType(machine, call.arguments[0], call.instruction.types))
      is = machine.conditions.either(is, each.when);
    return truth(is);
  }
  if (name == "__is__" || name == "__isnot__") {
    const Condition same = identical(machine, call.arguments[0], call.arguments[1]);
    return truth(name == "__is__" ? same : machine.conditions.negate(same));
  }
  if (name == "is_grad_enabled" || name == "is_scripting")
    return truth(name == "is_scripting" ? kAlways : machine.grad_enabled);

  if (name == "SetAttr") {
    setAttribute(machine, call);
  } else if (name == "set_grad_enabled") {
    setGradMode(machine, terms.truth(machine.term(call.arguments[0])));
  } else if (name == "manual_seed") {
    machine.draws = kFact | terms[machine.term(call.arguments[0])].sources;
  } else if (name != "Uninitialized" && name != "Print" && name != "warn") {
    return std::nullopt;
  }
  return Results(call.result_types.size());
}

Results applyToScalars(Machine &machine, const Call &call) {
  Terms &terms = machine.terms;
  std::vector<Term> arguments;
  arguments.reserve(call.arguments.size());
  for (const Value &argument : call.arguments)
    arguments.push_back(machine.term(argument));
  if (call.result_types.size() == 1 && llvm::none_of(call.arguments, [&](const Value &each) {
        return machine.is(each, Kind::container) != kNever;
      }))
    if (const Term result = terms.compute(call.name, arguments); result != kNone)
      return {scalarValue(result)};
  Results results;
  for (const Id type : call.result_types) {
    arguments.push_back(terms.number(static_cast<double>(results.size())));
    results.push_back(machine.unknown(type, terms.opaque(call.name, arguments)));
  }
  return results;
}

bool involvesTensors(Machine &machine, const Call &call) {
  bool found = false;
  for (const Value &argument : call.arguments)
    machine.forEachTensor(argument, [&](Condition, Id) { found = true; });
  return found || llvm::any_of(call.result_types, [&](Id id) {
           const Type &type = machine.program.types[id];
           return type.kind == Type::Kind::tensor;
         });
}

} // namespace

Value attributeOf(Machine &machine, const Value &object, const std::string &name) {
  Value result;
  for (const auto &[when, item] : object)
    if (item.kind == Kind::object)
      if (const Id slot = machine.program.slot(machine.objects[item.id].type, name); slot != kNone)
        machine.include(result, when, machine.objects[item.id].slots[slot]);
  return result;
}

Results applyOperator(Machine &machine, const Call &call) {
  if (auto results = applyLanguage(machine, call))
    return *results;
  if (auto results = applyToContainer(machine, call))
    return *results;
  if (!involvesTensors(machine, call))
    return applyToScalars(machine, call);
  if (call.schema == nullptr && call.name != "tolist")
    machine.giveUp("the instruction " + call.instruction.kind + " is not modelled");
  return applyToTensors(machine, call);
}

} // namespace ddplint::torchscript
