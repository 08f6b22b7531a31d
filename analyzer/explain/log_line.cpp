#include "explain/log_line.h"

#include "support/affixes.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <utility>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

constexpr std::pair<std::string_view, std::string_view> kReplacements[] = {
    {"\\n", "\n"},   {"\\r", "\n"},     {"\\t", " "},     {"\\\"", "\""},   {"#012", "\n"},
    {"#015", "\n"},  {"<br>", "\n"},    {"<br/>", "\n"},  {"<br />", "\n"}, {"&nbsp;", " "},
    {"&#160;", " "}, {"&lt;", "<"},     {"&gt;", ">"},    {"&amp;", "&"},   {"&quot;", "\""},
    {"&#39;", "'"},  {"&#x27;", "'"},   {"\t", " "},      {"\u00A0", " "},  {"\u202F", " "},
    {"\u2009", " "}, {"\u3000", " "},   {"\u200B", ""},   {"\uFEFF", ""},   {"\u00AD", ""},
    {"\u2502", " "}, {"\u2026", "..."}, {"\u201C", "\""}, {"\u201D", "\""}, {"\u2019", "'"},
    {"\uFF1A", ":"},
};
/// The escape character, and what editors, JSON and syslog make of it.
constexpr StringRef kColourOpeners[] = {"\x1B[", "\\u001b[", "\\x1b[",  "\\033[",
                                        "#033[", "^[[",      "\uFFFD[", "\u241B["};
constexpr StringRef kInlineTags[] = {"span", "code", "pre", "div", "p", "b", "em", "strong"};

bool consumeColour(StringRef &rest) {
  for (const StringRef opener : kColourOpeners) {
    if (rest.consume_front(opener)) {
      rest = rest.ltrim("0123456789;?").substr(1);
      return true;
    }
  }
  return false;
}

bool consumeTag(StringRef &rest) {
  StringRef tag = rest;
  if (!tag.consume_front("</") && !tag.consume_front("<"))
    return false;
  const std::size_t close = tag.take_front(200).find('>');
  if (close == StringRef::npos ||
      !llvm::is_contained(kInlineTags, tag.take_front(close).split(' ').first))
    return false;
  rest = tag.substr(close + 1);
  return true;
}

bool isPlain(char c) {
  return c >= ' ' && c <= '~' && c != '\\' && c != '#' && c != '<' && c != '&' && c != '^';
}

std::string withoutMarkup(StringRef rest) {
  std::string text;
  text.reserve(rest.size());
  while (true) {
    const StringRef plain = rest.take_while(isPlain);
    text += plain;
    rest = rest.drop_front(plain.size());
    if (rest.empty())
      return text;
    if (consumeColour(rest) || consumeTag(rest))
      continue;
    const auto *replacement = llvm::find_if(kReplacements, [&](const auto &entry) {
      return entry.first[0] == rest[0] && startsWith(rest, entry.first);
    });
    if (replacement != std::end(kReplacements)) {
      text += replacement->second;
      rest = rest.drop_front(replacement->first.size());
      continue;
    }
    if (static_cast<unsigned char>(rest[0]) >= ' ')
      text += rest[0];
    rest = rest.drop_front();
  }
}

/// Replaces each of tqdm's `Epoch 1:  45%|###  | 9/20 [00:01<00:01, 9it/s]` with a line break.
void removeProgressBars(std::string &text) {
  constexpr std::size_t kLongestTitle = 40;
  if (text.find("%|") == std::string::npos)
    return;
  std::string kept;
  StringRef rest = text;
  for (std::size_t bar = rest.find("%|"); bar != StringRef::npos; bar = rest.find("%|")) {
    const StringRef before = rest.take_front(bar).rtrim("0123456789").rtrim();
    if (before.size() > kLongestTitle || !endsWith(before, ":"))
      kept += before;
    kept += '\n';
    const std::size_t end = rest.find_first_of("]\n", bar);
    rest = end == StringRef::npos ? "" : rest.substr(end + 1);
  }
  text = kept + rest.str();
}

/// Consumes `before`, a number and `after`, or nothing.
bool consumeLabel(StringRef &rest, StringRef before, StringRef after, int &number) {
  StringRef text = rest;
  std::uint16_t value = 0;
  if (!text.consume_front(before) || text.consumeInteger(10, value) || !text.consume_front(after))
    return false;
  rest = text;
  number = value;
  return true;
}

bool consumeTimestamp(StringRef &rest) {
  const bool bracketed = startsWith(rest, "[");
  const StringRef text = rest.substr(bracketed);
  if (text.size() < 19 || !llvm::isDigit(text[0]) || text[4] != '-' || text[13] != ':')
    return false;
  rest = text.substr(19).ltrim("0123456789.,:+Z");
  rest.consume_front("]");
  return true;
}

/// Ray's `(Worker pid=12, ip=10.0.0.1)`.
bool consumeActor(StringRef &rest, std::string &writer) {
  if (!startsWith(rest, "("))
    return false;
  const auto [actor, after] = rest.split(')');
  if (!actor.contains("pid="))
    return false;
  writer += actor;
  rest = after;
  return true;
}

/// `after_word_rank` guards against a wrap inside "for rank 2: 4 5", which looks like Slurm's
/// label.
LogLine withoutPrefixes(StringRef rest, bool after_word_rank) {
  LogLine line;
  while (true) {
    StringRef text = rest.ltrim(' ');
    if (consumeLabel(text, "[rank", "]:", line.rank)) {
      line.rank_is_certain = true;
      line.writer = "rank" + std::to_string(line.rank);
      rest = text;
      break;
    }
    const bool may_be_task = line.writer.empty() && !after_word_rank;
    if (consumeLabel(text, "[default", "]:", line.rank) ||
        consumeLabel(text, "[1,", "]<stderr>:", line.rank) ||
        consumeLabel(text, "[1,", "]<stdout>:", line.rank) ||
        consumeLabel(text, "[", "]<stderr>:", line.rank) ||
        consumeLabel(text, "[", "]<stdout>:", line.rank) ||
        (may_be_task && consumeLabel(text, "", ": ", line.rank)))
      line.writer += "/" + std::to_string(line.rank);
    else if (!text.consume_front("> ") && !consumeTimestamp(text) &&
             !consumeActor(text, line.writer))
      break;
    rest = text;
  }
  if (!line.writer.empty())
    rest.consume_front(" ");
  line.text = rest.str();
  return line;
}

/// The length of the first line in `text`. A rank's prefix starts a new one wherever it stands.
std::size_t firstLineLength(StringRef text) {
  text = text.take_front(text.find('\n'));
  for (std::size_t at = text.find("[rank", 1); at != StringRef::npos;
       at = text.find("[rank", at + 1)) {
    StringRef label = text.substr(at);
    int rank = 0;
    if (consumeLabel(label, "[rank", "]:", rank))
      return at;
  }
  return text.size();
}

} // namespace

void cleanLine(std::string_view raw, std::int64_t number, std::vector<LogLine> &lines) {
  std::string text = withoutMarkup(raw);
  removeProgressBars(text);
  for (StringRef rest = text; !rest.empty(); rest.consume_front("\n")) {
    const std::size_t length = firstLineLength(rest);
    const bool after_word_rank =
        !lines.empty() && !startsWith(lines.back().writer, "/") &&
        endsWith(StringRef(lines.back().text).rtrim(" 0123456789"), "rank");
    LogLine line = withoutPrefixes(rest.take_front(length), after_word_rank);
    line.number = number;
    if (!StringRef(line.text).trim().empty())
      lines.push_back(std::move(line));
    rest = rest.drop_front(length);
  }
}

} // namespace ddplint::explain
