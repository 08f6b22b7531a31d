#include "torchscript/tensors.h"

#include "support/affixes.h"
#include "torchscript/contents.h"
#include "torchscript/operators.h"

#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/STLExtras.h>

#include <numeric>

namespace ddplint::torchscript {
namespace {

using llvm::StringRef;
using Kind = Item::Kind;

StringRef outOfPlace(StringRef name) {
  if (!endsWith(name, "__"))
    name.consume_back("_");
  return name;
}

/// A new handle on the same memory and history.
Tensor viewOf(Machine &machine, const Tensor &base, Term part) {
  Tensor view{base.storage, base.history, base.part, base.dtype,
              machine.terms.variable({.sources = kFact})};
  if (part != kNone && !base.single())
    view.part = base.part == kNone ? part : machine.terms.opaque("part", {base.part, part});
  return view;
}

Term factAbout(Machine &machine, const Tensor &tensor, StringRef name, Range range) {
  return machine.terms.opaque(name, tensor.shape, {.range = range, .positive = !range.boolean()});
}

class Operation {
public:
  Operation(Machine &machine, const Call &call)
      : machine_(machine), terms_(machine.terms), conditions_(machine.conditions), call_(call),
        name_(outOfPlace(call.name)), recording_(machine.onPath(machine.grad_enabled)) {}

  Results run() {
    if (name_ == "backward" || call_.instruction.kind == "aten::grad")
      machine_.giveUp("forward runs autograd itself, which only the eager job can show");
    if (call_.name == "requires_grad_" && !machine_.edgesOf(call_.arguments[0]).empty())
      machine_.giveUp("forward changes requires_grad, which only the eager job can show");
    if (call_.instruction.kind.find("c10d") != std::string::npos)
      machine_.giveUp("forward calls a collective, which only the eager job can show");

    const bool writes =
        call_.schema != nullptr &&
        llvm::any_of(call_.schema->arguments, [](const Argument &each) { return each.written; });
    if (!writes && llvm::none_of(call_.result_types, [&](Id type) { return holdsTensors(type); }))
      return inspect();
    gatherEdges();
    if (writes)
      return write();
    Results results;
    for (std::size_t index = 0; index < call_.result_types.size(); ++index)
      results.push_back(result(index));
    return results;
  }

private:
  bool holdsTensors(Id type_id) const {
    const Type &type = machine_.program.types[type_id];
    return type.kind == Type::Kind::tensor ||
           llvm::any_of(type.contained, [&](Id each) { return holdsTensors(each); });
  }

  const Argument *formal(std::size_t index) const {
    return call_.schema != nullptr && index < call_.schema->arguments.size()
               ? &call_.schema->arguments[index]
               : nullptr;
  }

  void lose(const Edges &edges, const std::string &operation) {
    const Condition when = conditions_.both(machine_.path, recording_);
    if (!edges.empty() && when != kNever)
      machine_.trace.losses.push_back(
          {Cut::Reason::operation, operation, when, edges, machine_.place()});
  }

  /// Only an operator on the parameter itself decides its gradient's layout. Edges cannot tell,
  /// since a result with one edge shares its argument's node.
  void noteLayout(const Value &argument) {
    if (recording_ == kNever || operators::detaches(name_))
      return;
    const bool sparse = machine_.constant(call_.named("sparse")) == 1;
    machine_.forEachTensor(argument, [&](Condition, Id tensor) {
      if (const Id parameter = machine_.tensors[tensor].parameter; parameter != kNone)
        (sparse ? machine_.trace.sparse : machine_.trace.dense).set(parameter);
    });
  }

  /// Leaves in `edges_` those that autograd would record.
  void gatherEdges() {
    for (std::size_t index = 0; index < call_.arguments.size(); ++index) {
      machine_.noteUse(call_.arguments[index]);
      const Edges own = machine_.edgesOf(call_.arguments[index]);
      if (own.empty())
        continue;
      if (formal(index) != nullptr && operators::ignores(name_, formal(index)->name)) {
        lose(own, name_.str());
      } else {
        edges_.append(own);
        noteLayout(call_.arguments[index]);
      }
    }
    if (recording_ != kAlways && !edges_.empty())
      machine_.trace.losses.push_back({Cut::Reason::no_grad, name_.str(),
                                       conditions_.without(machine_.path, recording_), edges_,
                                       machine_.place(), machine_.grad_disabled_at});
    edges_ = restricted(edges_, recording_);
    machine_.noteFlow(llvm::hash_value(&call_.instruction), edges_);
  }

  Edges restricted(const Edges &edges, Condition when) {
    Edges kept;
    for (const Edge &edge : edges)
      if (const Condition both = conditions_.both(edge.when, when); both != kNever)
        kept.push_back({both, edge.node});
    return kept;
  }

  /// Whether `result` carries no gradient, which is then put on record.
  bool cuts(const Tensor &result, std::size_t index = 0) {
    if (!isDiscrete(result.dtype) && !operators::detachesResult(name_, index))
      return false;
    lose(edges_, name_ == "to" ? "to an integer or boolean dtype" : name_.str());
    return true;
  }

  Value fresh(std::size_t index) {
    Tensor tensor = machine_.newTensor(resultContent(machine_, call_, name_, index));
    describeResult(machine_, call_, name_, index, tensor);
    Term &content = machine_.storages[tensor.storage];
    if (isDiscrete(tensor.dtype) && !terms_[content].range.integer)
      content = terms_.compute(tensor.dtype.low == kBoolType ? "Bool" : "Int", content);
    if (name_ == "where" && call_.arguments.size() == 1)
      tensor.dtype = {kLastIntegerType, kLastIntegerType, true};
    if (!cuts(tensor, index))
      machine_.histories[tensor.history] = machine_.gradientNode(edges_);
    return machine_.add(std::move(tensor));
  }

  /// Which part of its argument a view shows; kNone for all of it.
  Term viewedPart() {
    if (operators::keepsElements(name_))
      return kNone;
    std::vector<Term> arguments;
    for (const Value &argument : llvm::drop_begin(call_.arguments))
      arguments.push_back(machine_.term(argument));
    return terms_.opaque(name_, arguments);
  }

  /// One element of a small stored table, such as a layer's drop rate.
  std::optional<double> storedElement(const Tensor &table) {
    const auto index = machine_.constant(call_.named("index"));
    if (name_ != "select" || !index || table.stored == kNone || table.parameter != kNone)
      return std::nullopt;
    const StoredTensor &stored = machine_.program.tensors[table.stored];
    const auto count = static_cast<double>(stored.elements.size());
    if (stored.sizes.size() != 1 || *index >= count || *index < -count)
      return std::nullopt;
    return stored.elements[static_cast<std::size_t>(*index < 0 ? *index + count : *index)];
  }

  Value view(const Value &bases, Term part, std::size_t index) {
    Value views;
    for (const auto &[when, item] : bases) {
      if (item.kind != Kind::tensor)
        continue;
      const Tensor &base = machine_.tensors[item.id];
      Tensor view = viewOf(machine_, base, part);
      if (name_ == "to")
        view.dtype = kCount;
      describeResult(machine_, call_, name_, index, view);
      if (name_ == "to" && isDiscrete(view.dtype) && view.dtype != base.dtype)
        return fresh(index);
      if (const auto element = storedElement(base))
        view.element = terms_.number(*element);
      if (const bool cut = cuts(view); cut || recording_ != kAlways) {
        const Edges kept =
            restricted(machine_.edgesOf({{kAlways, item}}), cut ? kNever : recording_);
        view.history = static_cast<Id>(machine_.histories.size());
        machine_.histories.push_back(machine_.gradientNode(kept));
      }
      machine_.include(views, when, machine_.add(std::move(view)));
    }
    return views;
  }

  Value list(std::size_t index, bool aliased) {
    const Value &first = call_.arguments.front();
    // These make one autograd node for each result.
    if (name_ == "broadcast_tensors" || name_ == "meshgrid" || startsWith(name_, "atleast_"))
      if (first.size() == 1 && first.front().item.kind == Kind::container) {
        Container copy = machine_.containers[first.front().item.id];
        for (Container::Entry &entry : copy.entries)
          entry.value = view(entry.value, viewedPart(), index);
        return machine_.add(std::move(copy));
      }
    const Term origin = viewedPart() == kNone ? terms_.text(name_) : viewedPart();
    Container pieces{.origin = origin,
                     .pieces_of = aliased ? view(first, origin, index) : fresh(index)};
    const Tensor *source = onlyTensor(machine_, &first);
    pieces.further = terms_.variable({.range = kCount, .sources = kFact, .positive = true});
    if (name_ == "unbind" && source != nullptr)
      pieces.further = sizeOf(machine_, first.front().item.id, machine_.term(call_.arguments[1]));
    return machine_.add(std::move(pieces));
  }

  Value result(std::size_t index) {
    const Id type = call_.result_types[index];
    const bool aliased = name_ == "data" || (call_.schema != nullptr && formal(0) != nullptr &&
                                             formal(0)->aliased && index == 0);
    const Type::Kind kind = machine_.program.types[type].kind;
    if (kind == Type::Kind::tensor)
      return aliased ? view(call_.arguments.front(), viewedPart(), index) : fresh(index);
    if (kind == Type::Kind::list && holdsTensors(type))
      return list(index, aliased);
    if (holdsTensors(type) && !edges_.empty() && !operators::detaches(name_))
      machine_.giveUp("gradient cannot be followed through " + call_.instruction.kind);
    return machine_.unknown(type, resultContent(machine_, call_, name_, index));
  }

  void writeTo(Condition when, const Tensor &target, Term content) {
    when = conditions_.both(machine_.path, when);
    Term &stored = machine_.storages[target.storage];
    if (target.part != kNone)
      content = terms_.opaque("written", {stored, content, target.part},
                              {terms_[stored].range.hull(terms_[content].range)});
    stored = terms_.choice(when, content, stored);
    machine_.written_storages.insert(target.storage);

    const Id old = machine_.histories[target.history];
    const bool cut = cuts(target);
    // An overwritten value keeps its edge, with a gradient of zero.
    Edges edges = restricted(edges_, cut ? kNever : when);
    if (old != kNone) {
      llvm::erase_if(edges, [&](const Edge &edge) { return edge.node == old; });
      edges.append(
          restricted({{kAlways, old}}, name_ == "detach" ? conditions_.negate(when) : kAlways));
    }
    machine_.histories[target.history] = machine_.gradientNode(edges);
  }

  Results write() {
    Results written;
    const Term content = resultContent(machine_, call_, name_, 0);
    for (std::size_t index = 0; index < call_.arguments.size(); ++index) {
      if (formal(index) == nullptr || !formal(index)->written)
        continue;
      written.push_back(call_.arguments[index]);
      machine_.forEachTensor(call_.arguments[index], [&](Condition when, Id target) {
        writeTo(when, machine_.tensors[target], content);
      });
    }
    Results results;
    for (std::size_t index = 0; index < call_.result_types.size(); ++index) {
      const auto &returns = call_.schema->returns;
      const bool same = index < written.size() && index < returns.size() && returns[index].written;
      results.push_back(same ? written[index] : result(index));
    }
    return results;
  }

  bool readsValues() const {
    return llvm::is_contained<std::initializer_list<StringRef>>(
        {"item", "Float", "FloatImplicit", "ScalarImplicit", "Int", "IntImplicit", "Bool",
         "is_nonzero", "tolist", "equal", "allclose"},
        name_);
  }

  Value valuesOf(Id id) {
    const Term content = machine_.content(machine_.tensors[id]);
    const Id type = call_.result_types.front();
    if (name_ == "equal" || name_ == "allclose")
      return machine_.unknown(type,
                              terms_.opaque(name_, {content, machine_.term(call_.arguments[1])}));
    if (machine_.program.types[type].kind != Type::Kind::list) {
      const Term computed = terms_.compute(name_, content);
      return scalarValue(computed == kNone ? content : computed);
    }
    return machine_.add(Container{.origin = content,
                                  .further = sizeOf(machine_, id, terms_.number(0)),
                                  .element_type = machine_.program.types[type].contained.front()});
  }

  Value sizesOf(Id id) {
    const Tensor &tensor = machine_.tensors[id];
    Container sizes;
    if (!tensor.sizes)
      sizes = {.origin = tensor.shape,
               .further = factAbout(machine_, tensor, "dim", kCount),
               .element_type = machine_.program.types[call_.result_types.front()].contained.front(),
               .sizes_of = id};
    for (const double size : tensor.sizes.value_or(std::vector<double>{}))
      sizes.entries.push_back({kAlways, scalarValue(terms_.number(size))});
    return machine_.add(std::move(sizes));
  }

  Value propertyOf(Id id) {
    const Tensor &tensor = machine_.tensors[id];
    if (name_ == "len" || (name_ == "size" && call_.arguments.size() > 1))
      return scalarValue(sizeOf(
          machine_, id, name_ == "len" ? terms_.number(0) : machine_.term(call_.arguments[1])));
    if (name_ == "size" || name_ == "shape")
      return sizesOf(id);
    if (name_ == "dim")
      return scalarValue(tensor.sizes ? terms_.number(static_cast<double>(tensor.sizes->size()))
                                      : factAbout(machine_, tensor, "dim", kCount));
    if (name_ == "numel" && tensor.sizes)
      return scalarValue(terms_.number(
          std::accumulate(tensor.sizes->begin(), tensor.sizes->end(), 1.0, std::multiplies<>())));
    // What matters about the number of elements is whether there are any.
    if (name_ == "numel")
      return scalarValue(tensor.extent != kNone ? tensor.extent
                                                : factAbout(machine_, tensor, name_, kCount));
    if (name_ == "dtype")
      return scalarValue(factAbout(machine_, tensor, name_, tensor.dtype));
    if (name_ == "requires_grad")
      return scalarValue(terms_.number(machine_.histories[tensor.history] == kNone ? 0 : 1));
    return machine_.unknown(call_.result_types.front(), factAbout(machine_, tensor, name_, {}));
  }

  /// An operator that returns no tensor.
  Results inspect() {
    for (const Value &argument : call_.arguments) {
      machine_.noteUse(argument, readsValues() ? "" : name_);
      if (readsValues())
        lose(machine_.edgesOf(argument),
             name_ == "Float" || name_ == "Int" || name_ == "Bool" ? name_.lower() : name_.str());
    }
    Results results(call_.result_types.size());
    if (results.size() == 1 && machine_.is(call_.arguments.front(), Kind::tensor) != kNever) {
      for (const auto &[when, item] : call_.arguments.front())
        if (item.kind == Kind::tensor)
          machine_.include(results.front(), when,
                           readsValues() ? valuesOf(item.id) : propertyOf(item.id));
      return results;
    }
    for (std::size_t index = 0; index < results.size(); ++index)
      results[index] =
          machine_.unknown(call_.result_types[index], terms_.variable({.sources = kFact}));
    return results;
  }

  Machine &machine_;
  Terms &terms_;
  Conditions &conditions_;
  const Call &call_;
  StringRef name_;
  Condition recording_; ///< When autograd is on.
  Edges edges_;
};

} // namespace

Results applyToTensors(Machine &machine, const Call &call) {
  return Operation(machine, call).run();
}

Value pieceOf(Machine &machine, const Value &tensor, Term index) {
  Value pieces;
  for (const auto &[when, item] : tensor) {
    const Tensor &whole = machine.tensors[item.id];
    Tensor piece = viewOf(machine, whole, index);
    piece.extent = whole.extent;
    machine.include(pieces, when, machine.add(std::move(piece)));
  }
  return pieces;
}

Term sizeOf(Machine &machine, Id id, Term axis) {
  const Tensor &tensor = machine.tensors[id];
  const auto position = machine.terms.constant(axis);
  if (position && tensor.sizes) {
    const auto count = static_cast<double>(tensor.sizes->size());
    if (*position >= -count && *position < count)
      return machine.terms.number(
          (*tensor.sizes)[static_cast<std::size_t>(*position < 0 ? *position + count : *position)]);
  }
  if (tensor.extent != kNone && position == tensor.axis)
    return tensor.extent;
  if (position == -1 && tensor.width > 0)
    return machine.terms.number(tensor.width);
  return machine.terms.opaque("size", {tensor.shape, axis},
                              {.range = kCount, .sources = kFact, .positive = true});
}

} // namespace ddplint::torchscript
