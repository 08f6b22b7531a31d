#include "explain/parameter_list.h"

#include "support/affixes.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

constexpr std::size_t kLongestIndex = 7;
/// How many lines of other output may come between two lines of a wrapped list.
constexpr int kLongestInterruption = 3;

struct Token {
  std::string digits;
  bool opens_line = false; ///< It stands in the first column.
};

/// Appends the numbers that `line` starts with, and returns the rest of it.
StringRef takeNumbers(StringRef line, std::vector<Token> &tokens, bool &ellipsis) {
  for (const char *start = line.data();;) {
    line = line.ltrim(" ,");
    if (line.consume_front("...") || line.consume_front("[...]")) {
      ellipsis = true;
      line = line.ltrim('.');
      continue;
    }
    const StringRef digits = line.take_while(llvm::isDigit);
    const StringRef after = line.substr(digits.size());
    // A percentage, a fraction, a date or a time belongs to some other output.
    const bool is_foreign =
        startsWith(after, "%") ||
        (after.size() > 1 && llvm::isDigit(after[1]) && StringRef("/-:.").contains(after[0]));
    if (digits.empty() || digits.size() > kLongestIndex || is_foreign)
      return line;
    tokens.push_back({digits.str(), line.data() == start});
    line = after;
  }
}

bool isClosingRemark(StringRef rest) {
  rest = rest.trim();
  return !rest.empty() && (startsWith(rest, "In add") || startsWith("In addition", rest));
}

std::vector<Token> tokensOfList(StringRef text, bool &ellipsis) {
  std::vector<Token> tokens;
  auto [line, later] = text.split('\n');
  StringRef rest = takeNumbers(line, tokens, ellipsis);
  for (int interruption = 0; !later.empty() && !isClosingRemark(rest);) {
    std::tie(line, later) = later.split('\n');
    std::vector<Token> more;
    bool more_ellipsis = false;
    rest = takeNumbers(line, more, more_ellipsis);
    if (rest.trim(" `\"").empty() || isClosingRemark(rest)) {
      tokens.insert(tokens.end(), more.begin(), more.end());
      ellipsis |= more_ellipsis;
      interruption = 0;
    } else if (++interruption > kLongestInterruption || line.contains("for rank")) {
      break;
    }
  }
  return tokens;
}

bool isNameCharacter(char c) {
  return llvm::isAlnum(c) || StringRef("._-/").contains(c) || static_cast<unsigned char>(c) > '~';
}

} // namespace

MissingGradients readIndices(StringRef text) {
  MissingGradients list;
  const std::vector<Token> tokens = tokensOfList(text, list.cut_short);
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const int previous = list.indices.empty() ? -1 : list.indices.back();
    int index = std::stoi(tokens[at].digits);
    if (at + 1 < tokens.size() && tokens[at + 1].opens_line) {
      const std::string &next = tokens[at + 1].digits;
      const std::string joined = tokens[at].digits + next;
      const bool stand_apart = previous < index && index < std::stoi(next) && next[0] != '0';
      // A list that starts again, as when two ranks' lines follow each other, is not a cut number.
      const bool fits =
          joined.size() <= kLongestIndex &&
          (at + 2 == tokens.size() || tokens[at + 2].opens_line || at + 3 == tokens.size() ||
           tokens[at + 3].opens_line || std::stoi(joined) < std::stoi(tokens[at + 2].digits));
      if (!stand_apart && fits) {
        index = std::stoi(joined);
        ++at;
      }
    }
    if (index <= previous) {
      list.cut_short = true;
      break;
    }
    list.indices.push_back(index);
  }
  return list;
}

std::vector<std::string> readNames(StringRef text) {
  std::vector<std::string> names;
  const std::size_t end = text.find("Parameter indices");
  text = text.take_front(end);
  while (true) {
    text = text.ltrim(" \n");
    std::string name;
    while (true) {
      const StringRef part = text.take_while(isNameCharacter);
      name += part;
      text = text.substr(part.size());
      // The name goes on in the next line if that starts with the rest of a list.
      if (!startsWith(text, "\n"))
        break;
      const StringRef next = text.drop_front().take_while(isNameCharacter);
      const StringRef after = text.substr(1 + next.size());
      const bool ends_list = end != StringRef::npos && after.trim().empty();
      if (next.empty() || !(startsWith(after, ",") || ends_list))
        break;
      text = text.drop_front();
    }
    text = text.ltrim(" \n");
    const bool is_last = !text.consume_front(",");
    const StringRef bare = StringRef(name).rtrim('.');
    // Where the list just stops, its last name may be half of one.
    const bool is_whole = !is_last || (end != StringRef::npos && text.empty()) ||
                          endsWith(bare, "weight") || endsWith(bare, "bias");
    if (is_whole && !bare.empty())
      names.push_back(bare.str());
    if (is_last)
      break;
  }
  std::sort(names.begin(), names.end());
  return names;
}

} // namespace ddplint::explain
