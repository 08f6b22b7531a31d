#include "explain/stall_messages.h"

#include "explain/call_stack.h"
#include "explain/known_errors.h"
#include "support/affixes.h"

#include <llvm/ADT/StringExtras.h>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

/// The value after `label`. Empty unless it is closed, since a line can be cut anywhere.
StringRef field(StringRef fields, StringRef label) {
  const StringRef rest = fields.split(label).second;
  const StringRef value = rest.take_while(llvm::isAlnum);
  const StringRef after = rest.substr(value.size());
  return startsWith(after, ",") || startsWith(after, ")") ? value : "";
}

/// The rank's record, or null if it is already known to wait: its first wait is the telling one.
Progress *beginWait(const Mention &mention, int rank) {
  Progress &progress = mention.facts->progress[rank];
  if (progress.waiting && !progress.hearsay)
    return nullptr;
  progress.waiting = true;
  progress.hearsay = false;
  return &progress;
}

void readTraceback(const Mention &mention, Progress &progress) {
  progress.call = callIn(tracebackBefore(mention));
  const Call &call = progress.call;
  if (!call.function.empty() || call.caller != Caller::user)
    progress.operation = call.function.empty() ? describe(call.caller) : call.function;
}

void waitAsInTraceback(const Mention &mention) {
  if (Progress *progress = beginWait(mention, mention.rank()))
    readTraceback(mention, *progress);
}

void describeFingerprint(StringRef fields, Progress &progress) {
  progress.sequence = numberAfter(fields, "sequencenumber=");
  progress.operation = field(fields, "optype=").str();
  const StringRef shape = fields.split("tensorshape=[").second.split(']').first;
  if (fields.contains("tensordtypes="))
    progress.size = "shape [" + shape.str() + "]";
}

} // namespace

void readNcclWork(const Mention &mention) {
  const auto [fields, rest] = mention.after(400).split("ranfor");
  // The same description also appears in debug output about work that is going well.
  if (!rest.take_front(60).contains("timingout") && !mention.before(30).contains("timeout"))
    return;
  const int rank = mention.rank();
  mention.sight(Symptom::hang, rank);
  const StringRef own_fields = fields.split("worknccl(").first;
  const auto sequence = numberAfter(field(own_fields, "seqnum="));
  // Older watchdogs list all of a rank's pending work, in no order. It is stuck in the earliest.
  if (Progress &known = mention.facts->progress[rank];
      known.group.empty() && sequence && sequence < known.sequence)
    known = {};
  Progress *progress = beginWait(mention, rank);
  if (!progress)
    return;
  progress->sequence = sequence;
  progress->operation = field(own_fields, "optype=").str();
  if (const auto elements = numberAfter(field(own_fields, "numelin=")))
    progress->size = std::to_string(*elements) + (*elements == 1 ? " element" : " elements");
}

void readNcclStatus(const Mention &mention) {
  const StringRef fields = mention.after(80);
  const auto enqueued = numberAfter(field(fields, "work:"));
  if (!enqueued)
    return;
  // A rank prints this when its own collective fails, and when another rank signals a failure.
  const StringRef lead = mention.before(400);
  const std::size_t label = lead.rfind("[pg");
  const StringRef labels = label == StringRef::npos ? "" : lead.substr(label).split(']').first;
  const StringRef sentence = label == StringRef::npos ? lead : lead.substr(label);
  const bool is_own_failure = !sentence.contains("signal");
  const int rank =
      mention.line().rank_is_certain || labels.empty() ? mention.line().rank : trailingRank(labels);
  mention.sight(Symptom::hang, rank);
  Progress &progress = mention.facts->progress[rank];
  if (progress.enqueued && (!is_own_failure || !progress.group.empty()))
    return;
  progress.enqueued = enqueued;
  progress.completed = numberAfter(fields.split("lastcompleted").second, "work:");
  if (!is_own_failure)
    return; // The signal's label is the default group's, whichever group failed.
  const auto group = numberAfter(labels, labels.contains("guid") ? "guid" : "[pg");
  progress.group = std::to_string(group.value_or(0));
  progress.waiting = true;
  if (!progress.sequence) {
    const StringRef own = sentence.rsplit(']').second;
    progress.sequence = numberAfter(own, own.contains("sequenceid:") ? "sequenceid:" : "work:");
  }
}

void readFingerprint(const Mention &mention) {
  const StringRef fields = mention.after(400).split("butrank").first;
  StringRef lead = mention.before(120);
  if (endsWith(lead, "errorrunningcollective:")) {
    mention.sight(Symptom::hang, mention.rank());
    if (Progress *progress = beginWait(mention, mention.rank())) {
      readTraceback(mention, *progress);
      describeFingerprint(fields, *progress);
    }
    return;
  }
  if (!lead.consume_back("isrunningcollective:") &&
      !lead.consume_back("isrunninginconsistentcollective:"))
    return;
  const int rank = trailingRank(lead);
  if (endsWith(lead.rtrim("0123456789"), "butrank")) {
    if (mention.facts->progress.contains(rank))
      return;
    Progress &other = mention.facts->progress[rank];
    other.waiting = other.hearsay = true;
    // torch garbles the other rank's fingerprint, and leaves out its shape, if they differ in
    // length.
    if (fields.contains("tensordtypes="))
      describeFingerprint(fields, other);
    return;
  }
  mention.sight(Symptom::collective_mismatch, rank,
                "Detected mismatch between collectives on ranks");
  if (Progress *progress = beginWait(mention, rank)) {
    readTraceback(mention, *progress);
    describeFingerprint(fields, *progress);
  }
}

void readLateRanks(const Mention &mention) {
  const StringRef lead = mention.before(4096).rtrim(']');
  StringRef list = lead.substr(lead.rtrim("0123456789,").size());
  while (!list.empty()) {
    if (const int rank = leadingRank(list); rank != kUnknownRank)
      mention.facts->blamed.insert(rank);
    list = list.split(',').second;
  }
  if (!mention.facts->has(Symptom::hang))
    mention.sight(Symptom::hang, mention.line().rank, mention.line().text);
}

void readGlooTimeout(const Mention &mention) {
  // The store and RPC time out in similar words, and have nothing to do with collectives.
  const StringRef rest = mention.after(40);
  if (rest.contains("forrecv") || rest.contains("forsend") ||
      endsWith(mention.before(30), "application")) {
    mention.sight(Symptom::hang, mention.rank());
    waitAsInTraceback(mention);
  }
}

void readGlooSizeMismatch(const Mention &mention) {
  mention.sight(Symptom::collective_mismatch, mention.line().rank,
                mention.passage->textFrom(mention.begin).split('\n').first);
}

void readLostPeer(const Mention &mention) {
  // A download or a data loader can lose its connection too.
  const StringRef lead = mention.before(300);
  if (!lead.contains("gloo") && !lead.take_back(60).contains("distnetworkerror") &&
      !lead.contains("nccl") && !mention.after(100).contains("nccl"))
    return;
  mention.sight(Symptom::peer_lost, mention.line().rank);
  if (!mention.facts->progress.contains(mention.rank()) && lead.contains("gloo"))
    waitAsInTraceback(mention);
}

void readFailedStack(const Mention &mention) {
  if (const auto known = mention.facts->progress.find(mention.rank());
      known != mention.facts->progress.end() && known->second.call.place.file.empty())
    known->second.call = callIn(numberedStackAfter(mention));
}

void readStoreTimeout(const Mention &mention) {
  const StringRef lead = mention.before(200);
  // NCCL's set-up quotes the store's error, and other programs' sockets time out too.
  if (lead.contains("store->get"))
    return;
  const std::vector<StackFrame> frames = tracebackBefore(mention);
  const StringRef phrase = mention.passage->squeezed().slice(mention.begin, mention.end);
  const bool is_torch = lead.contains("diststoreerror") || lead.contains("distnetworkerror") ||
                        (phrase == "sockettimeout" && endsWith(lead, "runtimeerror:")) ||
                        (!frames.empty() && frames.back().file.contains("distributed"));
  const bool is_start_up = phrase.contains("waitingfor") || phrase.contains("processgroup");
  if (!is_torch && !is_start_up)
    return;
  StoreWait wait{callIn(frames)};
  if (is_start_up && wait.call.caller != Caller::new_group)
    wait.call.caller = Caller::init_process_group;
  // Gloo's key ends in the number of the member whose address is missing.
  const StringRef key = mention.passage->textAfter(mention.end).split('\n').first.rtrim();
  if (key.contains("//cpu//"))
    wait.awaited_member = trailingRank(key);
  wait.member_is_rank =
      wait.awaited_member != kUnknownRank && wait.call.caller == Caller::init_process_group;
  mention.sight(Symptom::hang, mention.rank());
  if (!mention.facts->store_wait)
    mention.facts->store_wait = wait;
  waitAsInTraceback(mention);
}

void readStoreWarning(const Mention &mention) {
  if (!mention.facts->store_warning && mention.after(200).contains("timedoutafter"))
    mention.facts->store_warning = {
        {*mention.file, mention.line().number},
        mention.passage->textFrom(mention.begin).split('\n').first.take_front(200).str(),
        &kStoreTimedOut};
}

void readCommunicatorWait(const Mention &mention) {
  const StringRef reason = mention.after(200).split("goterror:").second.take_front(40);
  const bool timed_out =
      reason.empty() || reason.contains("timeout") || reason.contains("timedout");
  const int member = trailingRank(mention.before(10).rtrim(']'));
  const int rank = mention.line().rank == kUnknownRank ? member : mention.line().rank;
  mention.sight(timed_out ? Symptom::hang : Symptom::peer_lost, rank);
  // Members are in the order of their ranks, so if this one's number is its rank, so is the
  // first's.
  if (!mention.facts->store_wait)
    mention.facts->store_wait = {callIn(tracebackBefore(mention)), true, 0, member == rank};
  if (Progress *progress = beginWait(mention, rank))
    readTraceback(mention, *progress);
}

bool readGarbage(const Mention &mention) {
  const Call call = callIn(tracebackBefore(mention));
  if (!StringRef(call.function).contains("_object"))
    return false;
  // A collective that was aborted after a timeout leaves garbage too, and that is only an effect.
  if (mention.facts->has(Symptom::hang) && mention.facts->stalled_files.contains(*mention.file))
    return true;
  mention.sight(Symptom::collective_mismatch, mention.line().rank, mention.line().text);
  mention.facts->sightings.at({Symptom::collective_mismatch, mention.line().rank}).meaning =
      &kGarbageReceived;
  waitAsInTraceback(mention);
  return true;
}

} // namespace ddplint::explain
