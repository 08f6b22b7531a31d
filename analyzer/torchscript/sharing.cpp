#include "torchscript/sharing.h"

#include <llvm/ADT/EquivalenceClasses.h>
#include <llvm/ADT/STLExtras.h>

#include <map>

namespace ddplint::torchscript {
namespace {

/// Up to this many changes get a run each. As many runs can tell 184,756 changes apart.
constexpr std::size_t kSharedRuns = 20;

/// Joins the questions that one presence, one outcome or one change has to do with.
llvm::EquivalenceClasses<unsigned> entangle(const Conditions &conditions,
                                            llvm::ArrayRef<Condition> presences,
                                            llvm::ArrayRef<Flips> changes) {
  llvm::EquivalenceClasses<unsigned> classes;
  const auto join = [&](const auto &questions) {
    for (const unsigned question : questions)
      classes.unionSets(*questions.begin(), question);
  };
  for (const Condition presence : presences)
    join(conditions.support(presence).set_bits());
  for (const Question &question : conditions.questions)
    join(conditions.support(question.meaning).set_bits());
  for (const Flips &change : changes)
    join(change);
  return classes;
}

/// Puts each change into a set of runs of its own. The sets have one size, so none holds another.
std::vector<Flips> deal(llvm::ArrayRef<const Flips *> changes) {
  std::size_t size = 1;
  for (std::size_t sets = kSharedRuns; sets < changes.size() && size < kSharedRuns / 2; ++size)
    sets = sets * (kSharedRuns - size) / (size + 1);
  std::array<bool, kSharedRuns> member{};
  std::fill_n(member.begin(), size, true);
  std::vector<Flips> runs(kSharedRuns);
  for (const Flips *change : changes) {
    for (std::size_t run = 0; run < kSharedRuns; ++run)
      if (member[run])
        llvm::append_range(runs[run], *change);
    std::prev_permutation(member.begin(), member.end());
  }
  return runs;
}

} // namespace

Answers flipped(Answers answers, const Flips &flips) {
  for (const unsigned question : flips)
    answers.flip(question);
  return answers;
}

std::vector<Flips> shareRuns(const Conditions &conditions, llvm::ArrayRef<Condition> presences,
                             Condition scope, const Answers &baseline,
                             llvm::ArrayRef<Flips> changes) {
  if (changes.size() <= kSharedRuns)
    return changes;
  const llvm::EquivalenceClasses<unsigned> classes = entangle(conditions, presences, changes);
  // Round n has the nth change of each class.
  std::vector<std::vector<const Flips *>> rounds(changes.size());
  std::map<unsigned, std::size_t> next_round;
  for (const Flips &change : changes)
    rounds[next_round[classes.getLeaderValue(change.front())]++].push_back(&change);

  std::vector<Flips> runs;
  const auto isPossible = [&](const Flips &run) {
    return conditions.holds(scope, flipped(baseline, run));
  };
  for (const std::vector<const Flips *> &round : rounds) {
    if (round.size() > kSharedRuns)
      if (const std::vector<Flips> shared = deal(round); llvm::all_of(shared, isPossible)) {
        llvm::append_range(runs, shared);
        continue;
      }
    llvm::append_range(runs, llvm::make_pointee_range(round));
  }
  return runs;
}

} // namespace ddplint::torchscript
