// The state of the abstract interpreter.
//
// It runs both arms of an undecided `if`, one after the other, and never copies its state: `path`
// says when the current instruction runs, a register that differs between the arms holds
// alternatives, and every write to the heap is guarded by `path`.
//
// A tensor's term describes its first element, and the term's range bounds all its elements.
#pragma once

#include "torchscript/terms.h"
#include "torchscript/trace.h"

#include <set>

namespace ddplint::torchscript {

struct Item {
  enum class Kind : std::uint8_t { none, scalar, tensor, container, object, function };
  Kind kind = Kind::none;
  Id id = kNone; ///< For a scalar, a term.
  bool operator==(const Item &) const = default;
};

struct Alternative {
  Condition when = kAlways;
  Item item;
  bool operator==(const Alternative &) const = default;
};

/// Empty if undefined. Where the alternatives overlap, it stands for all of them, as the element
/// of a list does in a loop over the whole list.
using Value = llvm::SmallVector<Alternative, 1>;

inline Value noneValue() { return {{kAlways, {}}}; }
inline Value scalarValue(Term term) { return {{kAlways, {Item::Kind::scalar, term}}}; }

/// torch numbers the integer types from 0 to 4.
inline constexpr double kLastIntegerType = 4, kBoolType = 11;
inline bool isDiscrete(const Range &dtype) {
  return (dtype.low >= 0 && dtype.high <= kLastIntegerType) ||
         (dtype.low == kBoolType && dtype.high == kBoolType);
}

struct Tensor {
  Id storage = kNone; ///< Shared with its views and with what is detached from it.
  Id history = kNone; ///< Shared with its views, so that a write reaches them all.
  Term part = kNone;  ///< Which part of the storage it shows; kNone for all.
  Range dtype = kCount;
  Term shape = kNone;   ///< Stands for the facts that are not known below.
  Term element = kNone; ///< What it shows of a stored table, until that is written.
  std::optional<std::vector<double>> sizes;
  double width = 0;    ///< The last size, or 0 if unknown.
  Term extent = kNone; ///< The size along `axis`, if that varies as the number of matches does.
  double axis = 0;
  Id stored = kNone;    ///< If it is one of the archive's tensors.
  Id parameter = kNone; ///< If it is a trainable one.

  bool single() const {
    return sizes && std::all_of(sizes->begin(), sizes->end(), [](double n) { return n == 1; });
  }
};

/// A list, tuple or dict.
struct Container {
  struct Entry {
    Condition when = kAlways;
    Value value;
    Term key = kNone;
  };
  std::vector<Entry> entries;
  bool dict = false;
  Id type = kNone;

  /// If set, the positions of the entries are not known, and this stands for what is not.
  Term origin = kNone;
  std::size_t exact = 0; ///< How many entries came before it lost track.
  /// If set, it has this many further elements, which are made when they are asked for.
  Term further = kNone;
  Id element_type = kNone;
  Value pieces_of;     ///< Its elements are views of this tensor.
  Id sizes_of = kNone; ///< Its elements are the sizes of this tensor.
  std::map<Term, Value> made;

  bool open() const { return origin != kNone; }
};

struct Object {
  Id type = kNone;
  std::vector<Value> slots;
  Id created_at = kNone; ///< A place.
};

/// An instruction with its arguments' values.
struct Call {
  const Instruction &instruction;
  llvm::StringRef name; ///< Without `aten::` or `prim::`.
  std::vector<Value> arguments;
  std::vector<Id> result_types;
  const Schema *schema = nullptr;

  const Value *named(llvm::StringRef argument) const;
};
using Results = std::vector<Value>;

/// The archive's tensors and objects keep their numbers; so do the tensors' storages.
struct Machine {
  Machine(const Program &program, Trace &trace);

  const Program &program;
  Trace &trace;
  Conditions &conditions;
  Terms terms;

  std::deque<Tensor> tensors;
  std::vector<Term> storages;
  std::vector<Id> histories; ///< Gradient nodes, or kNone.
  std::deque<Container> containers;
  std::deque<Object> objects;

  Condition path = kAlways;
  Condition grad_enabled = kAlways;
  Id grad_disabled_at = kNone;
  Sources draws = kChance; ///< What random numbers depend on; seeding changes it.
  /// Inside a pass that stands for many of a loop's, the containers below this number are older.
  std::size_t summarised_from = 0;
  Term summarised_trips = kNone;
  /// A hash of each flow of gradient so far; a loop is done when a pass adds no new one.
  std::vector<std::size_t> flows;
  std::size_t instructions = 0; ///< How many have run.

  std::set<std::pair<Id, Id>> written_slots;
  std::set<Id> written_storages, written_containers;

  Id place() const { return terms.place; }
  Id placeOf(Place place);
  void giveUp(const std::string &message);
  void remark(const std::string &message);

  /// kAlways or kNever if the path decides it.
  Condition onPath(Condition condition);
  Value onPath(const Value &value);
  Term termOnPath(Term term);
  /// Adds `more` to `value` where `when` holds.
  void include(Value &value, Condition when, const Value &more);
  Value merge(Condition test, const Value &then, const Value &otherwise);
  Condition is(const Value &value, Item::Kind kind);

  Term content(const Tensor &tensor);
  /// A scalar's term, a tensor's content, or a term that stands for anything else.
  Term term(const Value &value);
  std::optional<double> constant(const Value *value);

  Value load(const Constant &constant);
  /// A value of `type` about which nothing is known. The same origin gives the same terms.
  Value unknown(Id type, Term origin);
  Value add(Tensor tensor);
  Value add(Container container);
  /// A tensor with a storage and a history of its own.
  Tensor newTensor(Term content, Id node = kNone);
  /// kNone if there are no edges.
  Id gradientNode(const Edges &edges);
  /// Calls `visit` for the tensors in `value`, however deep in containers.
  void forEachTensor(const Value &value, llvm::function_ref<void(Condition, Id)> visit,
                     Condition when = kAlways);
  Edges edgesOf(const Value &value);
  void noteFlow(std::size_t where, const Edges &edges);
  /// Records that the parameters in `value` are read, or only that property of theirs.
  void noteUse(const Value &value, llvm::StringRef property = "");

private:
  llvm::DenseMap<std::tuple<Id, Id, Id>, Id> places_;
  std::vector<Condition> used_; ///< By parameter, when a use is on record.
};

} // namespace ddplint::torchscript
