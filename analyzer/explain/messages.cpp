#include "explain/messages.h"

#include "explain/call_stack.h"
#include "explain/death_messages.h"
#include "explain/known_errors.h"
#include "explain/mention.h"
#include "explain/parameter_list.h"
#include "explain/phrase_finder.h"
#include "explain/stall_messages.h"
#include "support/affixes.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

constexpr std::size_t kLongestList = 512 << 10;
constexpr std::size_t kMostMarkedTwice = 1000;

template <Symptom symptom> void see(const Mention &mention) {
  mention.sight(symptom, mention.line().rank);
}

template <Setting setting> void noteSetting(const Mention &mention) {
  mention.facts->setting = setting;
}

void readGraphChanged(const Mention &mention) {
  mention.facts->setting = Setting::static_graph;
  // Under static_graph, the message for an unfinished reduction has these words too.
  if (!endsWith(mention.before(20), "indicatesthat"))
    see<Symptom::graph_changed>(mention);
}

/// The rank that a list's heading names, and the text after its colon.
std::pair<int, StringRef> listAfter(const Mention &mention) {
  const StringRef heading = mention.after(8);
  const int rank = leadingRank(heading);
  const std::size_t colon = heading.find_first_not_of("0123456789");
  if (rank == kUnknownRank || colon == StringRef::npos || heading[colon] != ':')
    return {kUnknownRank, ""};
  // A paste may lack the start of the message, and a prefix may be missing or a local rank.
  auto &sightings = mention.facts->sightings;
  if (const auto start = sightings.find({Symptom::unfinished_reduction, mention.line().rank});
      start != sightings.end())
    sightings.try_emplace({Symptom::unfinished_reduction, rank}, start->second);
  mention.sight(Symptom::unfinished_reduction, rank);
  return {rank, mention.passage->textAfter(mention.end + colon + 1).take_front(kLongestList)};
}

void readIndexList(const Mention &mention) {
  const auto [rank, text] = listAfter(mention);
  if (rank == kUnknownRank)
    return;
  const MissingGradients read = readIndices(text);
  MissingGradients &known = mention.facts->missing[rank];
  // A restart may print another list. The first one stands, unless this is a fuller copy of it.
  if (read.indices.size() < known.indices.size() ||
      !std::equal(known.indices.begin(), known.indices.end(), read.indices.begin()))
    return;
  const bool was_whole =
      !known.cut_short && !known.indices.empty() && read.indices == known.indices;
  known.indices = read.indices;
  // Without names, torch closes the list with a remark. A list that just stops may have been cut.
  const StringRef sequel = mention.after(10 * read.indices.size() + 400);
  const bool is_closed = known.names.empty() ? sequel.contains("inaddition")
                                             : known.names.size() <= read.indices.size();
  known.cut_short = !was_whole && (read.cut_short || !is_closed);
}

void readNameList(const Mention &mention) {
  const auto [rank, text] = listAfter(mention);
  if (rank != kUnknownRank && mention.facts->missing[rank].names.empty())
    mention.facts->missing[rank].names = readNames(text);
}

void readMarkedTwice(const Mention &mention) {
  const StringRef rest = mention.after(600);
  const int index = leadingRank(rest);
  const std::size_t length = rest.find("hasbeenmarked");
  if (index == kUnknownRank || length == StringRef::npos)
    return;
  see<Symptom::marked_twice>(mention);
  const StringRef text = mention.passage->textAfter(mention.end);
  const StringRef subject = text.drop_back(mention.passage->textFrom(mention.end + length).size());
  std::string name;
  for (const char c : subject.split("name").second)
    if (!llvm::isSpace(c) && c != '`')
      name += c;
  auto &known = mention.facts->marked_twice;
  if (known.size() < kMostMarkedTwice && known[index].empty())
    known[index] = name;
}

void readChangedInPlace(const Mention &mention) {
  // torch names the operation that made the tensor. A buffer or a parameter has none.
  const StringRef subject = mention.after(200).split("isatversion").first;
  if (!subject.contains("whichisoutput"))
    mention.sight(kChangedInPlace);
}

void readAssert(const Mention &mention) {
  if (mention.after(200).contains("c10d/reducer.cpp") &&
      !endsWith(mention.before(30), "expectautogradhooks"))
    mention.sight(kReducerAssert);
}

/// These errors have many causes in a job that is not sharded.
void readShapelessWeight(const Mention &mention) {
  if (llvm::any_of(tracebackBefore(mention), [](const StackFrame &frame) {
        return frame.file.contains("/fsdp/") || frame.file.contains("deepspeed/");
      }))
    mention.sight(kUngathered);
}

void readWatchdogStuck(const Mention &mention) { mention.sight(kWatchdogStuck); }

void noteVaryingOrder(const Mention &mention) { mention.facts->module_order_varies = true; }

void readKnownError(const Mention &mention, const Meaning &meaning) {
  // A traceback may quote the line that raises it.
  const StringRef line = StringRef(mention.line().text).ltrim();
  if (startsWith(line, "raise ") || startsWith(line, "assert "))
    return;
  // c10d logs failed attempts to listen and to connect, and then tries something else.
  if (meaning.symptom != Symptom::setup_failed || !line.contains("socket.cpp") ||
      line.contains("Error: "))
    mention.sight(meaning);
}

struct Message {
  const char *phrase;
  void (*read)(const Mention &);
  const Meaning *meaning = nullptr; ///< In place of `read`.
};

/// torch's wording from 1.7 on. A phrase that follows no `Error` needs a trigger in read_log.cpp.
constexpr Message kMessages[] = {
    {"Expected to have finished reduction", see<Symptom::unfinished_reduction>},
    {"It looks like your LightningModule has parameters that were not used",
     see<Symptom::unfinished_reduction>},
    {"You can enable unused parameter detection", noteSetting<Setting::plain>},
    {"Since find_unused_parameters=True is enabled", noteSetting<Setting::find_unused_parameters>},
    {"indices which did not receive grad for rank", readIndexList},
    {"Parameters which did not receive grad for rank", readNameList},
    {"Expected to mark a variable ready only once", see<Symptom::marked_twice>},
    {"Parameter at index", readMarkedTwice},
    {"Your training graph has changed in this iteration", readGraphChanged},
    {"Encountered gradient which is undefined", see<Symptom::undefined_gradient>},
    {"Expected sparse gradient to be defined", see<Symptom::undefined_gradient>},
    {"expect_autograd_hooks_ INTERNAL ASSERT FAILED", see<Symptom::internal_assert>},
    {"INTERNAL ASSERT FAILED at", readAssert},
    {"DDP expects same model across all ranks", see<Symptom::different_models>},
    {"appears not to match sizes of the same param", see<Symptom::different_models>},
    {"appears not to match strides of the same param", see<Symptom::different_models>},
    {"Modules with uninitialized parameters can't be used", see<Symptom::refused>},
    {"DistributedDataParallel is not needed when a module", see<Symptom::refused>},

    {"WorkNCCL(", readNcclWork},
    {"last enqueued", readNcclStatus},
    {"CollectiveFingerPrint(", readFingerprint},
    {"failed to pass monitoredBarrier", readLateRanks},
    {"finished collective #", readLateRanks},
    {"are the lagging ranks", readLateRanks},
    {"Timed out waiting", readGlooTimeout},
    {"timeout caused pair closure", readGlooTimeout},
    {"op.preamble.length <= op.nbytes", readGlooSizeMismatch},
    {"Connection closed by peer", readLostPeer},
    {"Connection reset by peer", readLostPeer},
    {"remote process exited", readLostPeer},
    {"remote process exiting", readLostPeer},
    {"communicator was aborted", readLostPeer},
    {"DistNetworkError: Failed to recv", see<Symptom::peer_lost>},
    {"DistNetworkError: Broken pipe", see<Symptom::peer_lost>},
    {"Stack trace of the failed collective:", readFailedStack},
    {"watchdog got stuck for", readWatchdogStuck},
    {"Heartbeat monitor timed out", readWatchdogStuck},
    {"due to ProcessGroupNCCL watchdog hang", readWatchdogStuck},
    {"wait timeout after", readStoreTimeout},
    {"Socket Timeout", readStoreTimeout},
    {"seconds waiting for clients", readStoreTimeout},
    {"seconds waiting for workers", readStoreTimeout},
    {"waitForInput: socket", readStoreWarning},
    {"Timed out initializing process group", readStoreTimeout},
    {"is setting up NCCL communicator", readCommunicatorWait},
    {"Forward order differs from that of the first iteration", noteVaryingOrder},
    {"Invalidate trace cache @ step", noteVaryingOrder},
    {"'weight' must be 2-D", readShapelessWeight},
    {"weight should have at least three dimensions", readShapelessWeight},
    {"mat2 must be a matrix, got 1-D tensor", readShapelessWeight},
    {"but its data is not allocated yet", readShapelessWeight},
    {"out of bounds for storage of size 0", readShapelessWeight},
    {"has been modified by an inplace operation:", readChangedInPlace},

    {"CUDA out of memory", readOutOfMemory},
    {"HIP out of memory", readOutOfMemory},
    {"error: out of memory", readOutOfMemory},
    {"DefaultCPUAllocator:", readOutOfMemory},
    {"oom-kill event", readOutOfMemory},
    {"oom_kill event", readOutOfMemory},
    {"(local_rank:", readExitSummary},
    {"terminated with signal SIG", readSpawnSignal},
    {"exits with return code =", readReturnCode},
    {"Fatal Python error: Segmentation fault", see<Symptom::killed>},
    {"Error", readException},
    {"Exception", readException},
};

const std::vector<Message> &allMessages() {
  static const std::vector<Message> messages = [] {
    std::vector<Message> all(std::begin(kMessages), std::end(kMessages));
    for (const KnownError &error : knownErrors())
      all.push_back({error.phrase, nullptr, error.meaning});
    return all;
  }();
  return messages;
}

const PhraseFinder &messageFinder() {
  static const PhraseFinder finder = [] {
    std::vector<std::string> phrases;
    for (const Message &message : allMessages())
      phrases.push_back(squeeze(message.phrase));
    return PhraseFinder(std::move(phrases));
  }();
  return finder;
}

/// A terminal or an editor wraps after the prefix was added, so a bare line continues the last one.
std::map<std::string, Passage> passagesByWriter(std::span<const LogLine> lines) {
  std::map<std::string, Passage> passages;

  Passage *const unclaimed = &passages[""];
  Passage *current = unclaimed;
  for (const LogLine &line : lines) {
    if (!line.writer.empty()) {
      current = &passages[line.writer];
    } else if (current == unclaimed) {
      // An excerpt can start in the middle of a message, without its first line's prefix.
      const int rank =
          leadingRank(StringRef(line.text).split("did not receive grad for rank ").second);
      const std::string writer = "rank" + std::to_string(rank);
      if (&line != &lines.back() && (&line + 1)->writer == writer)
        current = &passages[writer];
    }
    current->append(line);
  }
  return passages;
}

} // namespace

void matchMessages(std::span<const LogLine> lines, std::size_t count, const std::string &file,
                   LogFacts &facts) {
  const std::map<std::string, Passage> passages = passagesByWriter(lines);
  std::map<const LogLine *, std::vector<std::pair<Mention, const Message *>>> found;
  for (const auto &[writer, passage] : passages) {
    const StringRef text = passage.squeezed();
    for (auto match = messageFinder().find(text); match;
         match = messageFinder().find(text, match->begin + 1)) {
      const Mention mention{&passage, match->begin, match->end, &file, &facts};
      if (&mention.line() < lines.data() + count)
        found[&mention.line()].emplace_back(mention, &allMessages()[match->phrase]);
    }
  }
  for (const auto &[line, mentions] : found) {
    const std::int64_t seen_before = facts.sighting_count;
    for (const auto &[mention, message] : mentions) {
      if (message->meaning != nullptr)
        readKnownError(mention, *message->meaning);
      else if (message->read != readException)
        message->read(mention);
    }
    // An exception that carries one of the other messages is no further cause of death.
    if (facts.sighting_count == seen_before && mentions.front().second->read == readException)
      readException(mentions.front().first);
  }
  for (const LogLine &line : lines.first(count))
    if (line.rank_is_certain)
      facts.ranks.insert(line.rank);
}

} // namespace ddplint::explain
