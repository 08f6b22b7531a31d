#include "explain/messages.h"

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

void readOutOfMemory(const Mention &mention) {
  mention.sight(Symptom::out_of_memory, mention.line().rank,
                StringRef(mention.line().text).split(". GPU").first.split(" (GPU").first);
}

/// A line such as `KeyError: 'label'`, unless it is a launcher's way to pass on a worker's failure.
void readException(const Mention &mention) {
  constexpr StringRef kRelays[] = {"ChildFailedError",       "ProcessRaisedException",
                                   "ProcessExitedException", "CalledProcessError",
                                   "SignalException",        "ProcessException"};
  const StringRef line = StringRef(mention.line().text).trim();
  const StringRef type =
      line.take_while([](char c) { return llvm::isAlnum(c) || c == '.' || c == '_'; });
  const StringRef rest = line.substr(type.size());
  if ((!endsWith(type, "Error") && !endsWith(type, "Exception")) ||
      !(rest.empty() || startsWith(rest, ":")) ||
      llvm::any_of(kRelays, [&](StringRef relay) { return endsWith(type, relay); }))
    return;
  mention.sight(Symptom::exception, mention.line().rank, line);
}

/// torchrun's summary: `rank : 5 (local_rank: 1)`, then `exitcode : -9 (pid: 12)`.
void readExitSummary(const Mention &mention) {
  const int rank = trailingRank(mention.before(8));
  if (rank == kUnknownRank)
    return;
  mention.facts->ranks.insert(rank);
  // The launcher's own SIGTERM, and the abort after a timeout, are effects and not causes.
  const std::map<std::int64_t, const char *> causes{
      {-9, "SIGKILL"}, {-11, "SIGSEGV"}, {-7, "SIGBUS"}, {-8, "SIGFPE"}, {-4, "SIGILL"}};
  const auto cause = causes.find(numberAfter(mention.after(30), "exitcode:").value_or(0));
  if (cause != causes.end())
    mention.sight(Symptom::killed, rank,
                  "exitcode " + std::to_string(cause->first) + " (" + cause->second + ")");
}

void readSpawnSignal(const Mention &mention) {
  const StringRef signal = mention.after(4);
  if (signal != "term" && signal != "abrt")
    mention.sight(Symptom::killed, trailingRank(mention.before(8)));
}

struct Message {
  const char *phrase;
  void (*read)(const Mention &);
};

/// torch's wording from 1.7 on. A new phrase also needs a trigger in read_log.cpp.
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
    {"communicator was aborted", readLostPeer},

    {"CUDA out of memory", readOutOfMemory},
    {"HIP out of memory", readOutOfMemory},
    {"error: out of memory", readOutOfMemory},
    {"DefaultCPUAllocator:", readOutOfMemory},
    {"oom-kill event", readOutOfMemory},
    {"oom_kill event", readOutOfMemory},
    {"(local_rank:", readExitSummary},
    {"terminated with signal SIG", readSpawnSignal},
    {"Fatal Python error: Segmentation fault", see<Symptom::killed>},
    {"Error", readException},
    {"Exception", readException},
};

const PhraseFinder &messageFinder() {
  static const PhraseFinder finder = [] {
    std::vector<std::string> phrases;
    for (const Message &message : kMessages)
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
        found[&mention.line()].emplace_back(mention, &kMessages[match->phrase]);
    }
  }
  for (const auto &[line, mentions] : found) {
    const std::int64_t seen_before = facts.sighting_count;
    for (const auto &[mention, message] : mentions)
      if (message->read != readException)
        message->read(mention);
    // An exception that carries one of the other messages is no further cause of death.
    if (facts.sighting_count == seen_before && mentions.front().second->read == readException)
      readException(mentions.front().first);
  }
  for (const LogLine &line : lines.first(count))
    if (line.rank_is_certain)
      facts.ranks.insert(line.rank);
}

} // namespace ddplint::explain
