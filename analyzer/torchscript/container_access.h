// The operations on one list, tuple or dict. containers.cpp has those that read it, and
// container_edits.cpp those that change it or make another.
#pragma once

#include "torchscript/containers.h"

namespace ddplint::torchscript {

class ContainerAccess {
public:
  /// Container number `id` is the one meant where `when` holds.
  ContainerAccess(Machine &machine, Id id, Condition when)
      : machine_(machine), terms_(machine.terms), conditions_(machine.conditions), id_(id),
        container_(machine.containers[id]), guard_(conditions_.both(machine.path, when)) {}

  std::optional<Results> apply(const Call &call);
  Value element(Term index);

private:
  using Entry = Container::Entry;
  using Entries = std::vector<Entry>;

  /// Where the index is out of range, forward raises.
  void require(Term index);
  Entries live();
  bool dense();
  bool isExact(double position);
  Term sum(Term a, Term b);
  /// How many entries come before each one, and then how many there are.
  std::vector<Term> positions(const Entries &entries);
  Term fromStart(Term index, Term length);
  /// For each entry, when it is the one at `index`.
  std::vector<Condition> matches(const Entries &entries, Term index);
  Value anyElement(Term index);
  Value furtherElement(Term index);
  Term length();
  Condition contains(Term wanted);
  std::optional<Value> reduce(llvm::StringRef name);
  std::optional<Value> read(const Call &call);
  std::optional<Value> compare(Item item, bool wanted);

  /// For each entry of the container, when a write to `index` may hit it.
  std::vector<Condition> hits(Term index);
  /// A copy that has the same elements, in unknown number and order.
  Container shuffled(Term how);
  Container slice(const Call &call);
  /// The keys, values or items of a dict.
  Container view(llvm::StringRef name, Id type);
  /// The operations that make a new container.
  std::optional<Container> derive(const Call &call);
  void loseTrack(Term origin);
  void append(Condition when, const Value &value, Term key = kNone);
  void extend(const Value &more);
  void set(Term index, const Value &value);
  void remove(Term index);
  void insert(Term index, const Value &value);
  /// Replaces the entries where the guard holds.
  void rewrite(const Entries &entries);
  void noteChange();
  Value takeOrSet(const Call &call);
  bool change(const Call &call);

  Machine &machine_;
  Terms &terms_;
  Conditions &conditions_;
  Id id_;
  Container &container_;
  Condition guard_;
};

} // namespace ddplint::torchscript
