#include "explain/read_log.h"

#include "explain/mention.h"
#include "explain/messages.h"
#include "explain/phrase_finder.h"
#include "explain/read_dump.h"
#include "support/affixes.h"
#include "support/error.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace ddplint::explain {
namespace {

namespace fs = std::filesystem;
using llvm::StringRef;

/// Also the longest line: a longer one is handled in pieces.
constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
/// Kept lines are matched once they fill this much. The last quarter waits for the next round.
constexpr std::size_t kBatchBytes = std::size_t{4} << 20;

/// A word that opens a stretch worth reading, and the length of that stretch. Each message has at
/// least two, because a wrap can cut one.
struct Trigger {
  const char *word;
  std::size_t reach;
};
constexpr std::size_t kMessage = 4 << 10, kTraceback = 64 << 10, kNameList = 512 << 10;
constexpr Trigger kTriggers[] = {
    {"receive grad", kNameList}, {"did not rec", kNameList},  {"for rank", kMessage},
    {"Traceback", kTraceback},   {"Error", kMessage},         {"Exception", kMessage},
    {"Expected", kMessage},      {"reduction in", kMessage},  {"prior iter", kMessage},
    {"only once", kMessage},     {"ready twice", kMessage},   {"at index", kMessage},
    {"graph has", kMessage},     {"LightningMod", kMessage},  {"ASSERT", kMessage},
    {"undefined", kMessage},     {"same model", kMessage},    {"not to match", kMessage},
    {"uninitialized", kMessage}, {"not needed", kMessage},    {"ollective", kMessage},
    {"WorkNCCL", kMessage},      {"NCCL work", kMessage},     {"atchdog", kMessage},
    {"gloo", kMessage},          {"imed out", kMessage},      {"by peer", kMessage},
    {"Barrier", kMessage},       {"preamble", kMessage},      {"remote process", kMessage},
    {"of memory", kMessage},     {"Of Memory", kMessage},     {"oom-kill", kMessage},
    {"oom_kill", kMessage},      {"exitcode", kMessage},      {"with signal", kMessage},
    {"Segmentation", kMessage},  {"was aborted", kMessage},   {"indices", kMessage},
    {"order differs", kMessage}, {"trace cache", kMessage},   {"return code", kMessage},
    {"Heartbeat", kMessage},     {"fsdp/", kMessage},         {"NCCL error", kMessage},
    {"Duplicate GPU", kMessage}, {"Stack trace", kTraceback}, {"  File \"", kMessage},
};

std::size_t reachOf(std::string_view line) {
  static const PhraseFinder finder = [] {
    std::vector<std::string> words;
    for (const Trigger &trigger : kTriggers)
      words.emplace_back(trigger.word);
    return PhraseFinder(std::move(words));
  }();
  std::size_t reach = 0;
  for (auto match = finder.find(line); match; match = finder.find(line, match->end))
    reach = std::max(reach, kTriggers[match->phrase].reach);
  return reach;
}

/// Keeps the lines near a trigger and hands them on in batches.
class LineSieve {
public:
  LineSieve(const std::string &file, int rank, LogFacts &facts)
      : file_(file), rank_(rank), facts_(facts) {}

  void add(std::string_view raw, std::int64_t number) {
    const std::size_t reach = reachOf(raw);
    if (reach == 0 && remaining_ == 0) {
      previous_ = raw;
      previous_number_ = number;
      return;
    }
    if (!previous_.empty())
      keep(previous_, previous_number_); // A wrapped message may start there.
    previous_.clear();
    keep(raw, number);
    remaining_ = std::max(reach, remaining_ - std::min(remaining_, raw.size()));
    if (remaining_ == 0)
      finish();
    else if (bytes_ > kBatchBytes)
      matchOldest();
  }

  void finish() { match(lines_.size()); }

private:
  static std::size_t bytesOf(const LogLine &line) { return sizeof line + line.text.size(); }

  void keep(std::string_view raw, std::int64_t number) {
    const std::size_t first = lines_.size();
    cleanLine(raw, number, lines_);
    for (LogLine &line : llvm::drop_begin(lines_, first)) {
      if (line.rank == kUnknownRank)
        line.rank = rank_;
      bytes_ += bytesOf(line);
    }
  }

  void matchOldest() {
    std::size_t count = 0;
    for (std::size_t left = bytes_; left > kBatchBytes / 4; ++count)
      left -= bytesOf(lines_[count]);
    match(count);
  }

  void match(std::size_t count) {
    matchMessages(lines_, count, file_, facts_);
    for (std::size_t index = 0; index < count; ++index)
      bytes_ -= bytesOf(lines_[index]);
    lines_.erase(lines_.begin(), lines_.begin() + count);
  }

  const std::string &file_;
  int rank_;
  LogFacts &facts_;
  std::vector<LogLine> lines_;
  std::size_t bytes_ = 0;
  std::size_t remaining_ = 0;
  std::string previous_;
  std::int64_t previous_number_ = 0;
};

bool isPacked(StringRef start) {
  constexpr StringRef kSignatures[] = {"\x1F\x8B", "PK\x03\x04", "\x28\xB5\x2F\xFD", "\xFD\x37zXZ",
                                       "BZh9"};
  return llvm::any_of(kSignatures,
                      [&](StringRef signature) { return startsWith(start, signature); });
}

/// For UTF-16, as PowerShell's `>` writes it, the position of the low byte in each unit.
std::optional<int> lowByteOfUtf16(StringRef start) {
  if (start.size() < 4)
    return std::nullopt;
  if (startsWith(start, "\xFF\xFE") || (start[0] && !start[1] && start[2] && !start[3]))
    return 0;
  if (startsWith(start, "\xFE\xFF") || (!start[0] && start[1] && !start[2] && start[3]))
    return 1;
  return std::nullopt;
}

/// From UTF-16 to UTF-8. Half a surrogate pair, as at the end of a chunk, becomes U+FFFD.
void narrow(std::string &chunk, int low) {
  std::vector<llvm::UTF16> units(chunk.size() / 2);
  for (std::size_t unit = 0; unit < units.size(); ++unit)
    units[unit] = static_cast<unsigned char>(chunk[2 * unit + low]) |
                  static_cast<unsigned char>(chunk[2 * unit + 1 - low]) << 8;
  chunk.clear();
  for (llvm::ArrayRef<llvm::UTF16> rest = units; !rest.empty();) {
    const llvm::UTF16 *from = rest.begin();
    std::array<llvm::UTF8, 1024> bytes;
    llvm::UTF8 *to = bytes.data();
    const auto result =
        llvm::ConvertUTF16toUTF8(&from, rest.end(), &to, to + bytes.size(), llvm::strictConversion);
    chunk.append(bytes.data(), to);
    if (result == llvm::sourceIllegal || result == llvm::sourceExhausted) {
      chunk += "\uFFFD";
      ++from;
    }
    rest = {from, rest.end()};
  }
}

/// Feeds the sieve every line that ends in `text`, and returns the rest. Progress bars end theirs
/// with a carriage return, which does not count as a line in an editor.
StringRef takeLines(StringRef text, std::int64_t &number, LineSieve &sieve) {
  std::size_t newline = text.find('\n');
  for (std::size_t start = 0;;) {
    const std::size_t end = std::min(newline, text.take_front(newline).find('\r', start));
    if (end == StringRef::npos)
      return text.substr(start);
    if (end > start)
      sieve.add(text.slice(start, end), number);
    start = end + 1;
    if (end == newline) {
      ++number;
      newline = text.find('\n', start);
    }
  }
}

/// The rank in `rank_3.log`, in torchrun's `attempt_0/3/stderr.log`, or at the end of `log.3`.
int rankInPath(const fs::path &relative) {
  constexpr StringRef kDigits = "0123456789";
  constexpr std::size_t kLongestRank = 4; // A longer number is a job's or a process's.
  const std::string path = StringRef(relative.string()).lower();
  const std::string folder = relative.parent_path().filename(), file = relative.filename();
  const StringRef named =
      StringRef(path).rsplit("rank").second.ltrim("_-=.").take_while(llvm::isDigit);
  StringRef last = StringRef(file).take_front(StringRef(file).find_last_of(kDigits) + 1);
  last = last.substr(last.rtrim(kDigits).size());
  for (const StringRef digits : {named, StringRef(folder), last}) {
    unsigned rank = 0;
    if (digits.size() <= kLongestRank && !digits.getAsInteger(10, rank))
      return static_cast<int>(rank);
  }
  return kUnknownRank;
}

/// torch ends a dump's name with the rank, whatever else the name holds. Users add an extension.
int rankOfDump(const fs::path &file, int otherwise) {
  const std::string name = file.filename();
  const int rank = trailingRank(StringRef(name).take_front(name.find_last_of("0123456789") + 1));
  const int named = leadingRank(StringRef(name).rsplit("rank").second.ltrim("_-=."));
  return named != kUnknownRank ? named : rank != kUnknownRank ? rank : otherwise;
}

/// `bytes` is what has been read already.
void readDumpStream(std::istream &stream, std::string bytes, const std::string &name, int rank,
                    LogFacts &facts) {
  constexpr std::size_t kLargestDump = std::size_t{256} << 20;
  for (std::string chunk(kChunkBytes, '\0'); stream;) {
    stream.read(chunk.data(), kChunkBytes);
    bytes.append(chunk, 0, stream.gcount());
    if (bytes.size() > kLargestDump)
      throw InputError("it is a dump of more than 256 MiB");
  }
  readDump(bytes, name, rankOfDump(name, rank), facts);
}

void readFolder(const fs::path &folder, LogFacts &facts) {
  std::vector<fs::path> files;
  try {
    for (const fs::directory_entry &entry : fs::recursive_directory_iterator(folder))
      if (entry.is_regular_file())
        files.push_back(entry.path());
  } catch (const fs::filesystem_error &error) {
    throw InputError("cannot read " + folder.string() + ": " + error.code().message());
  }
  if (files.empty())
    throw InputError(folder.string() + " holds no files");
  std::sort(files.begin(), files.end());
  for (const fs::path &file : files) {
    std::ifstream stream(file, std::ios::binary);
    const int rank = files.size() > 1 ? rankInPath(file.lexically_relative(folder)) : kUnknownRank;
    const std::size_t dumps_before = facts.dumps.size();
    try {
      if (!stream)
        throw InputError(std::strerror(errno));
      readStream(stream, file, rank, facts);
      if (rank != kUnknownRank && facts.dumps.size() == dumps_before)
        facts.ranks.insert(rank);
    } catch (const InputError &error) {
      facts.skipped_files[file] = error.what();
    }
  }
  // It cannot be compared with the others, and might be a copy of one of them.
  if (facts.dumps.size() > 1 && facts.dumps.contains(kUnknownRank))
    facts.skipped_files[facts.dumps.extract(kUnknownRank).mapped().file] =
        "the dump's name gives no rank";
}

} // namespace

void readStream(std::istream &stream, const std::string &name, int rank, LogFacts &facts) {
  LineSieve sieve(name, rank, facts);
  std::string chunk, pending;
  std::optional<int> utf16;
  std::int64_t number = 1;
  for (bool first = true; stream; first = false) {
    chunk.resize(kChunkBytes);
    stream.read(chunk.data(), kChunkBytes);
    chunk.resize(stream.gcount());
    if (first && isPacked(chunk))
      throw InputError("it is compressed or an archive; unpack it, as in "
                       "`zcat job.log.gz | ddplint explain -`");
    if (first && isDump(chunk))
      return readDumpStream(stream, std::move(chunk), name, rank, facts);
    if (first && isPickle(chunk))
      throw InputError("it is a pickle, but not a Flight Recorder dump");
    if (first)
      utf16 = lowByteOfUtf16(chunk);
    if (utf16)
      narrow(chunk, *utf16);
    pending += chunk;
    pending.erase(0, pending.size() - takeLines(pending, number, sieve).size());
    if (pending.size() >= kChunkBytes || !stream) {
      sieve.add(pending, number);
      pending.clear();
    }
  }
  if (stream.bad())
    throw InputError(std::strerror(errno));
  sieve.finish();
}

LogFacts readLog(const std::string &path) {
  LogFacts facts;
  std::error_code ignored;
  if (path != "-" && fs::is_directory(path, ignored)) {
    readFolder(path, facts);
    return facts;
  }
  std::ifstream file;
  if (path != "-") {
    file.open(path, std::ios::binary);
    if (!file)
      throw InputError("cannot read " + path + ": " + std::strerror(errno));
  }
  const std::string name = path == "-" ? "<stdin>" : path;
  try {
    readStream(path == "-" ? std::cin : file, name, kUnknownRank, facts);
  } catch (const InputError &error) {
    throw InputError("cannot read " + name + ": " + error.what());
  }
  return facts;
}

} // namespace ddplint::explain
