#include "explain/read_dump.h"

#include "explain/call_stack.h"
#include "explain/plain_data.h"
#include "report/text.h"
#include "support/affixes.h"
#include "support/error.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <array>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

// A pickle can name one large value many times, so only this much of each is looked at.
constexpr std::size_t kMostFrames = 256, kMostTensors = 1024, kMostDimensions = 16;
constexpr std::size_t kLongestName = 512;
constexpr std::int64_t kHighestSequence = std::int64_t{1} << 60;

StringRef nameIn(const PlainValue &value) { return value.text().take_front(kLongestName); }

/// The size on which the ranks must agree. Empty where they need not, as in an all-to-all.
std::string agreedSize(const PlainValue &entry, StringRef operation) {
  const std::string kind = squeeze(operation);
  // Ranks may give shares of different sizes, but the whole is the same for each of them.
  const bool by_output = startsWith(kind, "allgather");
  if (!by_output && !startsWith(kind, "reducescatter") && kind != "allreduce" &&
      kind != "broadcast" && kind != "reduce")
    return "";
  const PlainValue shapes = entry[by_output ? "output_sizes" : "input_sizes"];
  if (shapes.size() == 0)
    return "";
  std::uint64_t total = 0;
  for (std::size_t tensor = 0; tensor < std::min(shapes.size(), kMostTensors); ++tensor) {
    const PlainValue shape = shapes.at(tensor);
    std::uint64_t elements = 1;
    for (std::size_t axis = 0; axis < std::min(shape.size(), kMostDimensions); ++axis)
      elements =
          llvm::SaturatingMultiply<std::uint64_t>(elements, shape.at(axis).number().value_or(0));
    total = llvm::SaturatingAdd(total, elements);
  }
  const StringRef type = nameIn(entry["input_dtypes"].at(0));
  return counted(total, type.empty() ? "element" : type.lower() + " element");
}

Call callOfEntry(const PlainValue &entry) {
  const PlainValue listed = entry["frames"];
  std::vector<StackFrame> frames;
  for (std::size_t index = std::min(listed.size(), kMostFrames); index-- > 0;) {
    const PlainValue frame = listed.at(index);
    // With TORCH_FR_CPP_STACK, torch's C++ frames stand between Python's.
    if (const StringRef file = nameIn(frame["filename"]); endsWith(file, ".py"))
      frames.push_back({file, frame["line"].number().value_or(0), nameIn(frame["name"])});
  }
  return callIn(frames);
}

Issued::State stateOfEntry(const PlainValue &entry) {
  const StringRef state = entry["state"].text();
  if (state == "completed")
    return Issued::State::finished;
  // Gloo never updates the state, and retires a collective that timed out like any other.
  if (startsWith(entry["profiling_name"].text(), "gloo:") && entry["retired"].number() == 1)
    return Issued::State::unknown;
  return Issued::State::pending;
}

void addEntry(const PlainValue &entry, Dump &dump, std::set<Collective> &collectives) {
  const auto [backend, operation] = nameIn(entry["profiling_name"]).split(':');
  const auto sequence = entry["collective_seq_id"].number();
  if (operation.empty() || !sequence || *sequence < 0 || *sequence > kHighestSequence)
    throw InputError("an entry of it lacks the name or the number that torch 2.4 and later give");
  Collective collective{operation.str(), agreedSize(entry, operation), callOfEntry(entry)};
  dump.has_lines |= !collective.call.place.file.empty();
  const Issued issued{*sequence, &*collectives.insert(std::move(collective)).first,
                      stateOfEntry(entry), entry["time_created_ns"].number().value_or(0)};
  if (entry["is_p2p"].number() == 1 || startsWith(operation, "send") ||
      startsWith(operation, "recv")) {
    if (issued.state == Issued::State::pending && !dump.pending_transfer)
      dump.pending_transfer = issued;
    // The transfers of a batch have no state of their own; the entry that closes it has.
    if (issued.state == Issued::State::finished && operation == "coalesced")
      dump.pending_transfer.reset();
    return;
  }
  std::vector<Issued> &group =
      dump.groups[{nameIn(entry["process_group"].at(0)).str(), backend.str()}];
  // Numbers start again when a group is destroyed and made anew.
  if (!group.empty() && group.back().sequence > issued.sequence)
    group.clear();
  // NCCL runs a group's collectives in order, but torch does not see the end of each, as in a
  // CUDA graph.
  if (issued.state == Issued::State::finished)
    for (auto earlier = group.rbegin();
         earlier != group.rend() && earlier->state == Issued::State::pending; ++earlier)
      earlier->state = Issued::State::finished;
  // The parts of a coalesced collective share its number, and only the last one has a state.
  if (!group.empty() && group.back().sequence == issued.sequence)
    group.back().state = issued.state;
  else
    group.push_back(issued);
}

void addMembers(const PlainValue &config, LogFacts &facts) {
  std::set<const char *> lists_read;
  for (std::size_t index = 0; index < config.size(); ++index) {
    const PlainValue group = config.at(index);
    const std::string name = nameIn(group["name"]).str();
    StringRef list = group["ranks"].text();
    // Gloo files its groups without a name, which shows only that those ranks exist.
    if (list.empty() || !lists_read.insert(list.data()).second ||
        facts.members[name].contains(std::string_view(list)))
      continue;
    std::set<int> &ranks = facts.members[name][list.str()];
    for (; !list.empty(); list = list.split(',').second)
      if (const int rank = leadingRank(list.ltrim("[ ")); rank != kUnknownRank)
        ranks.insert(rank);
  }
}

} // namespace

bool isPickle(StringRef start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

bool isDump(StringRef start) {
  const bool is_json = startsWith(start.ltrim(), "{");
  // A log in JSON may speak of these fields too, but there its quotes are escaped.
  return llvm::any_of(std::array{"pg_config", "collective_seq_id"}, [&](const std::string &field) {
    return is_json ? start.contains('"' + field + "\":") : isPickle(start) && start.contains(field);
  });
}

void readDump(StringRef bytes, const std::string &file, int rank, LogFacts &facts) {
  const PlainData data = isPickle(bytes) ? parsePickle(bytes) : parsePlainJson(bytes);
  const PlainValue root(data), entries = root["entries"];
  // torch's JSON leaves out an empty list of entries.
  if (!entries.isList() && root["version"].text().empty())
    throw InputError("it is not a Flight Recorder dump");
  Dump dump{file};
  for (std::size_t index = 0; index < entries.size(); ++index)
    addEntry(entries.at(index), dump, *facts.collectives);
  if (const auto last = root["pg_status"]["0"]["last_enqueued_collective"].number())
    dump.last_in_default_group = std::clamp<std::int64_t>(*last, 0, kHighestSequence);
  // A rank that counted collectives and has no entries had its recorder off.
  dump.is_whole = entries.size() == 0 ? dump.last_in_default_group.value_or(0) == 0
                                      : entries.at(0)["record_id"].number() == 0;

  if (const auto earlier = facts.dumps.find(rank); earlier != facts.dumps.end()) {
    constexpr const char *kRepeated = "another dump of the same rank was read";
    if (earlier->second.has_lines || !dump.has_lines)
      throw InputError(kRepeated);
    facts.skipped_files[earlier->second.file] = kRepeated;
  }
  facts.dumps[rank] = std::move(dump);
  addMembers(root["pg_config"], facts);
}

} // namespace ddplint::explain
