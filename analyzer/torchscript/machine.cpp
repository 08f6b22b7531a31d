#include "torchscript/machine.h"

#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace ddplint::torchscript {
namespace {

using Kind = Item::Kind;

void addOnce(std::vector<Remark> &remarks, const std::string &message, Id place) {
  if (llvm::none_of(remarks, [&](const Remark &old) { return old.message == message; }))
    remarks.push_back({message, place});
}

/// A parameter changes as it trains, but slowly and on all ranks alike.
TermFacts storedFacts(const StoredTensor &stored) {
  TermFacts facts{.sources = kFact};
  if (stored.elements.empty() ||
      llvm::any_of(stored.elements, [](double n) { return std::isnan(n); })) {
    const auto dtype = static_cast<double>(stored.dtype);
    facts.range = dtype == kBoolType ? kBoolean : dtype <= kLastIntegerType ? kInteger : Range{};
    return facts;
  }
  facts.typical = stored.elements.front();
  if (stored.requires_grad)
    return facts;
  facts.range = {kInfinity, -kInfinity, true};
  for (const double element : stored.elements)
    facts.range = facts.range.hull({element, element, element == std::floor(element)});
  return facts;
}

} // namespace

const Value *Call::named(llvm::StringRef argument) const {
  for (std::size_t index = 0; schema != nullptr && index < schema->arguments.size(); ++index)
    if (schema->arguments[index].name == argument && index < arguments.size())
      return &arguments[index];
  return nullptr;
}

Machine::Machine(const Program &program, Trace &trace)
    : program(program), trace(trace), conditions(trace.conditions), terms(conditions) {
  for (const StoredTensor &stored : program.tensors) {
    Tensor tensor = newTensor(terms.variable(storedFacts(stored)));
    const auto dtype = static_cast<double>(stored.dtype);
    // A model may be cast to another floating type before it trains.
    if (isDiscrete({dtype, dtype}))
      tensor.dtype = {dtype, dtype, true};
    tensor.sizes = stored.sizes;
    tensor.width = stored.sizes.empty() ? 0 : stored.sizes.back();
    tensor.stored = static_cast<Id>(tensors.size());
    tensors.push_back(tensor);
  }
  for (const Member &member : trace.parameters) {
    Tensor &tensor = tensors[member.tensor];
    histories[tensor.history] = tensor.parameter = static_cast<Id>(trace.nodes.size());
    trace.nodes.push_back({{}, llvm::BitVector(trace.parameters.size()).set(tensor.parameter)});
  }
  used_.resize(trace.parameters.size(), kNever);
  trace.mentions.resize(trace.parameters.size());
  trace.sparse = trace.dense = llvm::BitVector(trace.parameters.size());
  for (const StoredObject &stored : program.objects) {
    objects.push_back({stored.type});
    for (const StoredObject::Slot &slot : stored.slots)
      objects.back().slots.push_back(load(slot.value));
  }
}

Id Machine::placeOf(Place place) {
  const auto [entry, added] =
      places_.try_emplace({place.caller, place.function, place.site}, trace.places.size());
  if (added)
    trace.places.push_back(place);
  return entry->second;
}

void Machine::giveUp(const std::string &message) { addOnce(trace.limits, message, place()); }
void Machine::remark(const std::string &message) { addOnce(trace.caveats, message, place()); }

Condition Machine::onPath(Condition condition) {
  const Condition here = conditions.both(path, condition);
  return here == kNever ? kNever : here == path ? kAlways : condition;
}

Value Machine::onPath(const Value &value) {
  Value result;
  for (Alternative each : value) {
    each.when = onPath(each.when);
    if (each.when == kNever)
      continue;
    if (each.item.kind == Kind::scalar)
      each.item.id = termOnPath(each.item.id);
    result.push_back(each);
  }
  if (result.size() == 1)
    result.front().when = kAlways;
  return result;
}

Term Machine::termOnPath(Term term) {
  Cases live;
  for (const Case &each : terms[term].cases)
    if (onPath(each.when) != kNever)
      live.push_back(each);
  return live.size() == terms[term].cases.size() ? term : terms.choice(live);
}

void Machine::include(Value &value, Condition when, const Value &more) {
  for (Alternative added : more) {
    added.when = conditions.both(when, added.when);
    if (added.when == kNever)
      continue;
    const bool scalar = added.item.kind == Kind::scalar;
    auto *old = llvm::find_if(value, [&](const Alternative &each) {
      return each.item == added.item || (scalar && each.item.kind == Kind::scalar);
    });
    if (old == value.end()) {
      value.push_back(added);
      continue;
    }
    if (old->item != added.item)
      old->item.id = terms.choice({{old->when, old->item.id}, {added.when, added.item.id}});
    old->when = conditions.either(old->when, added.when);
  }
}

Value Machine::merge(Condition test, const Value &then, const Value &otherwise) {
  if (then == otherwise)
    return then;
  Value result;
  include(result, test, then);
  include(result, conditions.negate(test), otherwise);
  return result;
}

Condition Machine::is(const Value &value, Kind kind) {
  Condition result = kNever;
  for (const Alternative &each : value)
    if (each.item.kind == kind)
      result = conditions.either(result, each.when);
  return result;
}

Term Machine::content(const Tensor &tensor) {
  if (tensor.element != kNone && written_storages.count(tensor.storage) == 0)
    return tensor.element;
  const Term whole = termOnPath(storages[tensor.storage]);
  if (tensor.part == kNone)
    return whole;
  const TermFacts &facts = terms[whole];
  return terms.opaque("part", {whole, tensor.part},
                      {.range = facts.range,
                       .typical = facts.range.boolean() ? facts.typical : std::nullopt,
                       .continuous = facts.continuous,
                       .uniform = facts.uniform});
}

Term Machine::term(const Value &value) {
  Cases cases;
  for (const auto &[when, item] : value) {
    if (item.kind == Kind::scalar || item.kind == Kind::tensor) {
      cases.push_back({when, item.kind == Kind::scalar ? item.id : content(tensors[item.id])});
    } else if (item.kind == Kind::container) {
      const Container &container = containers[item.id];
      std::vector<Term> parts;
      if (container.open())
        parts.push_back(container.origin);
      if (!container.pieces_of.empty())
        parts.push_back(term(container.pieces_of));
      for (const Container::Entry &entry : container.entries)
        parts.insert(parts.end(), {terms.boolean(entry.when), term(entry.value)});
      cases.push_back({when, terms.opaque("container", parts)});
    } else {
      cases.push_back({when, terms.text("<" + std::to_string(item.id) + ">")});
    }
  }
  return cases.size() == 1 ? cases.front().term : terms.choice(cases);
}

std::optional<double> Machine::constant(const Value *value) {
  if (value == nullptr || value->size() != 1 || value->front().item.kind != Kind::scalar)
    return std::nullopt;
  return terms.constant(value->front().item.id);
}

Value Machine::load(const Constant &constant) {
  using enum Constant::Kind;
  switch (constant.kind) {
  case none:
    return noneValue();
  case number:
    return scalarValue(terms.number(constant.number));
  case text:
    return scalarValue(terms.text(constant.text));
  case tensor:
  case object:
    return {{kAlways, {constant.kind == tensor ? Kind::tensor : Kind::object, constant.index}}};
  case absent:
  case other:
    return scalarValue(terms.variable({.sources = kFact}));
  default:
    break;
  }
  Container container{.dict = constant.kind == dict};
  for (std::size_t index = 0; index < constant.items.size(); ++index) {
    const Term key = container.dict ? term(load(constant.items[index++])) : kNone;
    container.entries.push_back({kAlways, load(constant.items[index]), key});
  }
  return add(std::move(container));
}

Value Machine::unknown(Id type_id, Term origin) {
  const Type &type = program.types[type_id];
  const auto part = [&](std::size_t index) {
    return terms.opaque("field", {origin, terms.number(static_cast<double>(index))});
  };
  const auto fact = [&](llvm::StringRef name, Range range) {
    return terms.opaque(name, origin, {.range = range, .sources = kFact, .positive = true});
  };
  switch (type.kind) {
  case Type::Kind::tensor:
    return add(newTensor(origin));
  case Type::Kind::boolean:
    return scalarValue(terms.opaque("bool", origin, {kBoolean}));
  case Type::Kind::integer:
  case Type::Kind::text:
    return scalarValue(terms.opaque("int", origin, {kInteger}));
  case Type::Kind::none:
    return noneValue();
  case Type::Kind::optional:
    return merge(terms.truth(fact("given", kBoolean)), unknown(type.contained[0], origin),
                 noneValue());
  case Type::Kind::either: {
    Value result;
    for (std::size_t index = 0; index < type.contained.size(); ++index) {
      const Range arms{0, static_cast<double>(type.contained.size() - 1), true};
      const Term arm = terms.opaque("arm", origin, {arms, kFact});
      include(result, terms.equal(arm, terms.number(static_cast<double>(index))),
              unknown(type.contained[index], part(index)));
    }
    return result;
  }
  case Type::Kind::list:
  case Type::Kind::dict:
    return add(Container{.dict = type.kind == Type::Kind::dict,
                         .origin = origin,
                         .further = fact("length", kCount),
                         .element_type = type.contained.back()});
  case Type::Kind::tuple: {
    Container tuple{.type = type_id};
    for (std::size_t index = 0; index < type.contained.size(); ++index)
      tuple.entries.push_back({kAlways, unknown(type.contained[index], part(index))});
    return add(std::move(tuple));
  }
  case Type::Kind::object: {
    Object object{type_id};
    for (std::size_t index = 0; index < type.contained.size(); ++index)
      object.slots.push_back(unknown(type.contained[index], part(index)));
    objects.push_back(std::move(object));
    return {{kAlways, {Kind::object, static_cast<Id>(objects.size()) - 1}}};
  }
  default:
    return scalarValue(origin);
  }
}

Value Machine::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return {{kAlways, {Kind::tensor, static_cast<Id>(tensors.size()) - 1}}};
}

Value Machine::add(Container container) {
  containers.push_back(std::move(container));
  return {{kAlways, {Kind::container, static_cast<Id>(containers.size()) - 1}}};
}

Tensor Machine::newTensor(Term content, Id node) {
  storages.push_back(content);
  histories.push_back(node);
  return {.storage = static_cast<Id>(storages.size()) - 1,
          .history = static_cast<Id>(histories.size()) - 1,
          .shape = terms.variable({.sources = kFact})};
}

Id Machine::gradientNode(const Edges &edges) {
  if (edges.empty())
    return kNone;
  if (edges.size() == 1 && edges.front().when == kAlways)
    return edges.front().node;
  GradientNode node{edges};
  for (const Edge &edge : edges)
    node.behind |= trace.nodes[edge.node].behind;
  trace.nodes.push_back(std::move(node));
  return static_cast<Id>(trace.nodes.size()) - 1;
}

void Machine::forEachTensor(const Value &value, llvm::function_ref<void(Condition, Id)> visit,
                            Condition when) {
  for (const Alternative &each : value) {
    const Condition here = onPath(conditions.both(when, each.when));
    if (here != kNever && each.item.kind == Kind::tensor)
      visit(here, each.item.id);
    if (here == kNever || each.item.kind != Kind::container)
      continue;
    const Container &container = containers[each.item.id];
    forEachTensor(container.pieces_of, visit, here);
    for (const Container::Entry &entry : container.entries)
      forEachTensor(entry.value, visit, conditions.both(here, entry.when));
    for (const auto &[index, element] : container.made)
      forEachTensor(element, visit, here);
  }
}

Edges Machine::edgesOf(const Value &value) {
  Edges edges;
  forEachTensor(value, [&](Condition when, Id tensor) {
    if (const Id node = histories[tensors[tensor].history]; node != kNone)
      edges.push_back({when, node});
  });
  return edges;
}

void Machine::noteFlow(std::size_t where, const Edges &edges) {
  llvm::BitVector behind;
  for (const Edge &edge : edges)
    behind |= trace.nodes[edge.node].behind;
  if (behind.any())
    flows.push_back(llvm::hash_combine(where, behind.getData()));
}

void Machine::noteUse(const Value &value, llvm::StringRef property) {
  forEachTensor(value, [&](Condition when, Id tensor) {
    const Id parameter = tensors[tensor].parameter;
    if (parameter == kNone)
      return;
    when = conditions.both(path, when);
    if (conditions.implies(when, used_[parameter]))
      return;
    trace.uses.push_back({parameter, when, place(), property.str()});
    if (property.empty())
      used_[parameter] = conditions.either(used_[parameter], when);
  });
}

} // namespace ddplint::torchscript
