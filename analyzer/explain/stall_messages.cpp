#include "explain/stall_messages.h"

#include "support/affixes.h"

#include <llvm/ADT/StringExtras.h>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

constexpr std::size_t kLongestTraceback = 32 << 10;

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

/// What a frame in torch's own files shows the rank to be doing; empty if nothing.
std::string operationOfFrame(StringRef file, StringRef function) {
  if (endsWith(file, "distributed_c10d.py"))
    return squeeze(function);
  if (function == "_verify_param_shape_across_processes")
    return "DDP's constructor";
  if (function == "_distributed_broadcast_coalesced")
    return "DDP's broadcast of buffers";
  if (file.contains("torch") && file.contains("autograd") && function == "backward")
    return "DDP's reduction in backward";
  if (file.contains("parallel") && endsWith(file, "distributed.py") &&
      endsWith(function, "forward"))
    return "DDP's forward";
  return "";
}

void readTraceback(const Mention &mention, Progress &progress) {
  const StringRef before = mention.passage->textBefore(mention.begin).take_back(kLongestTraceback);
  StringRef frames = before.rsplit("Traceback (most").second;
  while (!(frames = frames.split("File \"").second).empty()) {
    const auto [file, rest] = frames.split('\n').first.split("\", line ");
    const std::string operation = operationOfFrame(file, rest.split(", in ").second.trim());
    if (!operation.empty())
      progress.operation = operation;
    else if (!file.contains("-packages") && !file.contains("/torch/") && !startsWith(file, "<"))
      progress.call = {file.str(), numberAfter(rest).value_or(0)};
  }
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
  if (!lead.contains("gloo") && !lead.contains("nccl") && !mention.after(100).contains("nccl"))
    return;
  mention.sight(Symptom::peer_lost, mention.line().rank);
  if (!mention.facts->progress.contains(mention.rank()) && lead.contains("gloo"))
    waitAsInTraceback(mention);
}

} // namespace ddplint::explain
