#include "verify/whereabouts.h"

#include "support/keeper.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <csignal>
#include <cstring>
#include <map>

namespace ddplint::verify {
namespace {

constexpr std::size_t kHeadlineLength = 160;
constexpr std::size_t kOutputLinesShown = 5;

std::vector<Note> notesAt(const Places &places, const std::string &message) {
  std::vector<Note> notes{{places.empty() ? Place() : places.front(), message}};
  if (places.size() > 1 && places.front().library)
    notes.push_back({places[1], "which the job called"});
  return notes;
}

std::string rankName(std::size_t rank) { return "rank " + std::to_string(rank); }

std::string inStep(std::int64_t step) {
  return step == 0 ? " before the first step" : " in step " + std::to_string(step);
}

std::string describeCollective(const OpenCollective &collective) {
  static const std::map<std::string, std::string> kPurposes{
      {"gradients", " for its gradients"},
      {"buffers", " for the model's buffers"},
      {"buckets", " for the order of its buckets"},
      {"constructor", " in its constructor"}};
  const auto purpose = kPurposes.find(collective.purpose);
  std::string text = purpose == kPurposes.end() ? collective.operation
                                                : "DDP's " + collective.operation + purpose->second;
  if (!collective.payload.empty())
    text += " (" + collective.payload + ")";
  return text + (collective.at_forward && !collective.places.empty() ? ", after the forward" : "");
}

} // namespace

std::string headline(const std::string &message) {
  llvm::StringRef line = llvm::StringRef(message).split('\n').first;
  if (line.contains("TorchScript interpreter")) // Its traceback comes before the error.
    line = llvm::StringRef(message).rtrim().rsplit('\n').second;
  if (line.size() <= kHeadlineLength)
    return line.str();
  const llvm::StringRef start = line.take_front(kHeadlineLength);
  const std::size_t sentence = start.rfind(". ");
  return sentence != llvm::StringRef::npos ? start.take_front(sentence).str()
                                           : start.rsplit(' ').first.str() + "…";
}

std::string describeDeath(const Death &death) {
  if (death.signal == 0)
    return "ended with status " + std::to_string(death.status);
  if (death.signal == kMemorySignal)
    return "took too much memory; --max-memory sets the limit";
  return "was killed by signal " + std::to_string(death.signal) + " (" + strsignal(death.signal) +
         ")";
}

std::vector<Note> describeRank(const Account &account, std::size_t index) {
  const RankAccount &rank = account.ranks[index];
  const std::string who = rankName(index);
  // After a mismatch the backend may abort or raise, which is only its way to say so.
  const bool is_mismatched = account.end == Account::End::mismatch && rank.collective;
  if (rank.died && !is_mismatched) {
    std::vector<Note> notes{
        {{},
         who + " " + describeDeath(*rank.died) + inStep(rank.step) +
             (rank.died->signal == SIGKILL ? ", as happens when memory runs out" : "")}};
    llvm::SmallVector<llvm::StringRef> lines;
    llvm::SplitString(rank.died->output, lines, "\n");
    for (const llvm::StringRef line :
         llvm::ArrayRef<llvm::StringRef>(lines).take_back(kOutputLinesShown))
      notes.push_back({{}, "it wrote: " + line.str()});
    return notes;
  }
  if (rank.raised && (!is_mismatched || rank.raised->origin == "ddp"))
    return notesAt(rank.raised->places,
                   who + " raised" + inStep(rank.step) + ": " + headline(rank.raised->message));
  if (rank.collective)
    return notesAt(rank.collective->places, who + " waits" + inStep(rank.collective->step) +
                                                " in " + describeCollective(*rank.collective));
  if (rank.finished)
    return {{{}, who + " has finished its last step, " + std::to_string(rank.step)}};
  return notesAt(rank.stack, who + (account.end == Account::End::idle ? " is idle" : " is") +
                                 inStep(rank.step) + ", outside any collective");
}

std::vector<Note> describeParting(const Account &account) {
  const auto &ranks = account.parting;
  const auto waiting =
      llvm::find_if(ranks, [](const auto &rank) { return rank.collective.has_value(); });
  const auto gone =
      llvm::find_if(ranks, [](const auto &rank) { return rank.ended_step && !rank.collective; });
  if (waiting == ranks.end() || gone == ranks.end())
    return {};
  return notesAt(waiting->collective->places,
                 rankName(gone - ranks.begin()) + " ended step " + std::to_string(gone->step) +
                     " while " + rankName(waiting - ranks.begin()) + " waited for it in " +
                     describeCollective(*waiting->collective));
}

} // namespace ddplint::verify
