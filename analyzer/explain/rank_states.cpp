#include "explain/rank_states.h"

#include "explain/call_stack.h"
#include "explain/wording.h"
#include "report/text.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace ddplint::explain {
namespace {

constexpr std::size_t kMostStatesShown = 8;

std::string stateInWords(const Progress &progress) {
  if (!progress.waiting)
    return "issued collectives up to #" + std::to_string(progress.enqueued.value_or(0)) +
           (progress.completed ? " and finished #" + std::to_string(*progress.completed) : "");
  const Call &call = progress.call;
  if (progress.operation.empty() && !progress.sequence && call.place.file.empty())
    return progress.hearsay ? "in another collective, which only its own log shows" : "";
  std::string text = "in " + (progress.operation.empty() ? "a collective" : progress.operation);
  if (progress.sequence)
    text += " #" + std::to_string(*progress.sequence);
  if (!progress.size.empty())
    text += " of " + progress.size;
  if (!progress.group.empty() && progress.group != "0")
    text += ", process group " + progress.group;
  if (call.caller != Caller::user && progress.operation != describe(call.caller))
    text += std::string(", in ") + describe(call.caller);
  if (!call.place.file.empty())
    text += ", from " + call.place.file + ":" + std::to_string(call.place.line);
  return text;
}

/// The ranks outside the largest class; none if two classes tie.
std::vector<int> minority(const Classes &classes) {
  std::size_t largest = 0, ties = 0;
  for (const auto &[value, ranks] : classes)
    largest = std::max(largest, ranks.size());
  std::vector<int> others;
  for (const auto &[value, ranks] : classes) {
    if (ranks.size() < largest)
      others.insert(others.end(), ranks.begin(), ranks.end());
    else
      ++ties;
  }
  std::sort(others.begin(), others.end());
  return ties == 1 ? others : std::vector<int>{};
}

bool anyIn(const Ranks &ranks, Caller caller) {
  return llvm::any_of(ranks, [&](const auto &entry) { return entry.second.call.caller == caller; });
}

/// Without a stack, the collectives give it away: DDP itself uses neither of these.
bool looksSharded(const Ranks &ranks) {
  return anyIn(ranks, Caller::fsdp) || anyIn(ranks, Caller::deepspeed) ||
         llvm::any_of(ranks, [](const auto &entry) {
           const std::string operation = squeeze(entry.second.operation);
           return operation == "allgatherbase" || operation.starts_with("reducescatter");
         });
}

} // namespace

Classes classify(const Ranks &ranks, const std::function<std::string(const Progress &)> &property) {
  Classes classes;
  for (const auto &[rank, progress] : ranks)
    if (const std::string value = property(progress); !value.empty())
      classes[value].push_back(rank);
  return classes;
}

bool isSymmetric(const Progress &progress) {
  const std::string &operation = progress.operation;
  return !operation.ends_with("send") && !operation.ends_with("recv") && operation != "coalesced";
}

bool findMismatch(const Ranks &ranks, Diagnosis &diagnosis) {
  std::map<std::optional<std::int64_t>, Ranks> by_sequence;
  for (const auto &[rank, progress] : ranks)
    if (progress.waiting && isSymmetric(progress))
      by_sequence[progress.sequence].emplace(rank, progress);
  for (const auto &[sequence, together] : by_sequence) {
    const Classes operations =
        classify(together, [](const Progress &p) { return squeeze(p.operation); });
    const Classes sizes = classify(together, [](const Progress &p) {
      const bool may_differ = p.operation.starts_with("alltoall") || p.operation == "scatter";
      return may_differ ? "" : p.size;
    });
    if (operations.size() < 2 && sizes.size() < 2)
      continue;
    const bool in_kind = operations.size() > 1;
    diagnosis.symptom = Symptom::collective_mismatch;
    diagnosis.suspects = minority(in_kind ? operations : sizes);
    diagnosis.message = diagnosis.suspects.empty()
                            ? "the ranks ran "
                            : ranksInWords(diagnosis.suspects) + " and the others ran ";
    diagnosis.message += in_kind ? "different collectives" : "a collective on different sizes";
    return true;
  }
  return false;
}

void describeRanks(const Ranks &ranks, Diagnosis &diagnosis) {
  std::map<std::vector<int>, std::string> states;
  for (const auto &[state, members] : classify(ranks, stateInWords))
    states[members] = state;
  std::size_t shown = 0;
  for (const auto &[members, state] : states)
    if (shown++ < kMostStatesShown)
      diagnosis.notes.push_back(ranksInWords(members) + ": " + state);
  if (states.size() > kMostStatesShown)
    diagnosis.notes.push_back("and " + counted(states.size() - kMostStatesShown, "other state"));
  bool may_be_barrier = false;
  for (const auto &[rank, progress] : ranks) {
    diagnosis.calls.push_back(progress.call.place);
    may_be_barrier |= progress.operation == "allreduce" && progress.size == "1 element" &&
                      progress.call.function.empty();
  }
  if (may_be_barrier)
    diagnosis.notes.emplace_back("an all-reduce of one element may be NCCL's barrier");
}

void advise(const Ranks &ranks, const LogFacts &facts, Diagnosis &diagnosis) {
  if (diagnosis.symptom == Symptom::peer_lost) {
    diagnosis.help.emplace_back(
        "read the end of the lost rank's own log, or pass a folder with every "
        "rank's; it crashed, was killed, or finished before the others");
    return;
  }
  if (diagnosis.symptom == Symptom::collective_mismatch)
    diagnosis.help.emplace_back(
        "run every collective on every rank, in the same order and on equal "
        "sizes; look for one under a test of the rank or of the data");
  else if (anyIn(ranks, Caller::ddp_constructor))
    diagnosis.help.emplace_back(
        "build DDP on every rank; its constructor is often the job's first collective, so check "
        "also that each rank has a GPU of its own and that the ranks can reach each other");
  else
    diagnosis.help.emplace_back(
        "look for a rank that skips a backward, runs out of batches first, or "
        "validates or saves alone; if it is only slow, raise the timeout");
  if (facts.module_order_varies)
    diagnosis.notes.emplace_back(
        "FSDP or DeepSpeed warned earlier that the order of the modules changes between steps");
  if (facts.module_order_varies || looksSharded(ranks))
    diagnosis.help.emplace_back(
        "FSDP and DeepSpeed's ZeRO run collectives for each module: every rank must run the same "
        "modules in the same order, and join in each forward, generate, state_dict and save");
  if (diagnosis.suspects.empty() && diagnosis.symptom == Symptom::hang && facts.dumps.empty())
    diagnosis.help.emplace_back(
        "to find the late rank, pass the Flight Recorder's dumps, set TORCH_NCCL_DESYNC_DEBUG=1 on "
        "NCCL, or call dist.monitored_barrier() before that collective on Gloo");
}

} // namespace ddplint::explain
