#include "explain/mention.h"

#include "explain/known_errors.h"
#include "support/affixes.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

constexpr std::size_t kLongestQuote = 200;
constexpr std::int64_t kMostRanks = 1 << 20;

} // namespace

StringRef Mention::before(std::size_t length) const {
  return passage->squeezed().take_front(begin).take_back(length);
}

StringRef Mention::after(std::size_t length) const {
  return passage->squeezed().substr(end, length);
}

int Mention::rank() const {
  if (line().rank_is_certain)
    return line().rank;
  // The label is the last thing in brackets before the phrase, as in `[Rank 3] Watchdog`.
  const auto [label, rest] = before(160).rsplit(']');
  const bool is_near =
      begin > rest.size() && line().number - passage->lineAt(begin - rest.size() - 1).number <= 1;
  if (is_near && endsWith(label.rtrim("0123456789"), "rank") && !startsWith(rest, ":"))
    return trailingRank(label);
  return line().rank;
}

void Mention::sight(Symptom symptom, int rank) const {
  const StringRef text = passage->textFrom(begin).take_front(2 * kLongestQuote);
  const std::size_t phrase = passage->textFrom(begin).size() - passage->textAfter(end).size();
  // Another rank's error can follow without a line break.
  const std::size_t stop = std::min(
      {text.find(". ", phrase), text.find('\n', phrase), text.find("RuntimeError", phrase)});
  const StringRef before = passage->textBefore(begin).take_back(kLongestQuote / 2);
  const StringRef opening = before.substr(before.find_last_of(":\n") + 1);
  const bool is_clause = opening.size() < kLongestQuote / 2 && endsWith(opening, " ") &&
                         llvm::isAlpha((opening.ltrim().str() + " ")[0]);
  sight(symptom, rank, (is_clause ? opening.str() : "") + text.take_front(stop).rtrim('.').str());
}

void Mention::sight(Symptom symptom, int rank, StringRef quote) const {
  Sighting sighting{{*file, line().number}, quote.trim().take_front(kLongestQuote).str()};
  std::replace(sighting.quote.begin(), sighting.quote.end(), '\n', ' ');
  if (quote.trim().size() > kLongestQuote)
    sighting.quote += "...";
  if (rank != kUnknownRank)
    facts->ranks.insert(rank);
  const auto [known, is_new] = facts->sightings.try_emplace({symptom, rank}, sighting);
  // A job can survive these, so what counts is the last one before the ranks stall.
  if (!is_new && (symptom == Symptom::exception || symptom == Symptom::out_of_memory) &&
      !facts->stalled_files.contains(*file))
    known->second = sighting;
  ++facts->sighting_count;
  if (isStall(symptom))
    facts->stalled_files.insert(*file);
}

void Mention::sight(const Meaning &meaning) const {
  const int writer = rank();
  const bool is_first = !facts->sightings.contains({meaning.symptom, writer});
  sight(meaning.symptom, writer);
  if (is_first)
    facts->sightings.at({meaning.symptom, writer}).meaning = &meaning;
}

std::optional<std::int64_t> numberAfter(StringRef text, StringRef label) {
  const std::size_t at = text.find(label);
  std::int64_t number = 0;
  if (at == StringRef::npos || text.substr(at + label.size()).consumeInteger(10, number))
    return std::nullopt;
  return number;
}

int leadingRank(StringRef text) {
  const std::int64_t number = numberAfter(text).value_or(kUnknownRank);
  return number >= 0 && number < kMostRanks ? static_cast<int>(number) : kUnknownRank;
}

int trailingRank(StringRef text) {
  return leadingRank(text.substr(text.rtrim("0123456789").size()));
}

} // namespace ddplint::explain
