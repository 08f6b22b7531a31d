#include "verify/batches.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <set>
#include <span>

namespace ddplint::verify {
namespace {

using Batches = std::span<const std::int64_t>;

/// Fewer can be alike by chance, or because the script trains on one fixed batch.
constexpr std::size_t kMinDifferentBatches = 3;

/// Whether they agree for as long as both last.
bool goAlike(Batches first, Batches second) {
  const std::size_t length = std::min(first.size(), second.size());
  first = first.first(length);
  return std::equal(first.begin(), first.end(), second.begin()) &&
         std::set(first.begin(), first.end()).size() >= kMinDifferentBatches;
}

bool beginsAgain(const RankAccount &rank) {
  const Batches batches = rank.batches;
  for (std::size_t period = 1; period < batches.size(); ++period)
    if (goAlike(batches, batches.subspan(period)))
      return true;
  return false;
}

} // namespace

void compareBatches(const RunPlan &run, const Account &account, Observation &seen) {
  const auto &ranks = account.ranks;
  for (std::size_t first = 0; first < ranks.size(); ++first)
    for (std::size_t second = 0; second < first; ++second)
      seen.same_batches |= goAlike(ranks[first].batches, ranks[second].batches);
  seen.repeated_batches = llvm::any_of(ranks, beginsAgain);

  const auto note = [&](const std::string &rule, bool showed, const char *sign, const char *why) {
    if (llvm::is_contained(run.reported_rules, rule))
      seen.notes.push_back({Place(), rule + (showed ? " is confirmed: " : " did not show: ") +
                                         (showed ? sign : why)});
  };
  note("duplicated-samples", seen.same_batches, "two ranks got the same batch in every forward",
       "no two ranks' batches were equal, though augmentation can hide that their samples are");
  note("repeated-shuffle", seen.repeated_batches, "a rank got its first batches again, in order",
       "no rank got its first batches again; --steps must reach into the second epoch");
}

} // namespace ddplint::verify
