#include "explain/death_messages.h"

#include "explain/stall_messages.h"
#include "support/affixes.h"

#include <llvm/ADT/StringExtras.h>

#include <csignal>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

/// No object that a job sends is as large as a GPU's memory.
bool asksForAbsurdSize(const Mention &mention) {
  constexpr std::int64_t kAbsurdGibibytes = 200;
  const StringRef size = mention.after(120).split("toallocate").second;
  const StringRef unit = size.ltrim("0123456789.");
  const std::int64_t number = numberAfter(size).value_or(0);
  return startsWith(size, "morethan1eb") ||
         (startsWith(unit, "gib") && number >= kAbsurdGibibytes) ||
         (startsWith(unit, "bytes") && number >= kAbsurdGibibytes << 30);
}

} // namespace

void readOutOfMemory(const Mention &mention) {
  if (asksForAbsurdSize(mention) && readGarbage(mention))
    return;
  mention.sight(Symptom::out_of_memory, mention.line().rank,
                StringRef(mention.line().text).split(". GPU").first.split(" (GPU").first);
}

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
  constexpr StringRef kSignsOfGarbage[] = {"UnpicklingError",    "EOFError",
                                           "MemoryError",        "overflow",
                                           "negative dimension", "only concrete integers"};
  if (llvm::any_of(kSignsOfGarbage, [&](StringRef sign) { return line.contains(sign); }) &&
      !line.contains("OutOfMemory") && readGarbage(mention))
    return;
  mention.sight(Symptom::exception, mention.line().rank, line);
}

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

void readReturnCode(const Mention &mention) {
  const std::int64_t code = numberAfter(mention.after(4)).value_or(0);
  if (code == -SIGKILL || code == -SIGSEGV || code == -SIGBUS)
    mention.sight(Symptom::killed, kUnknownRank,
                  "exits with return code = " + std::to_string(code));
}

} // namespace ddplint::explain
