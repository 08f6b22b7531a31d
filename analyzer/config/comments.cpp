#include "config/comments.h"

#include "config/selection.h"
#include "support/affixes.h"
#include "support/files.h"

#include <llvm/ADT/StringExtras.h>

#include <unistd.h>

namespace ddplint {
namespace {

using llvm::StringRef;
namespace fs = std::filesystem;

/// Python ends a line at LF, at CRLF and at a lone CR.
StringRef takeLine(StringRef &text) {
  const StringRef line = text.take_front(text.find_first_of("\r\n"));
  text = text.drop_front(line.size());
  text.consume_front("\r");
  text.consume_front("\n");
  return line;
}

/// Where the line's comment starts. `quote` carries an open string from one line to the next.
std::size_t commentStart(StringRef line, StringRef &quote) {
  for (std::size_t at = 0; at < line.size(); ++at) {
    const StringRef rest = line.substr(at);
    if (!quote.empty() && rest[0] == '\\') {
      ++at;
    } else if (!quote.empty() && startsWith(rest, quote)) {
      at += std::exchange(quote, "").size() - 1;
    } else if (quote.empty() && (rest[0] == '"' || rest[0] == '\'')) {
      quote = rest.take_front(startsWith(rest, std::string(3, rest[0])) ? 3 : 1);
      at += quote.size() - 1;
    } else if (quote.empty() && rest[0] == '#') {
      return at;
    }
  }
  if (quote.size() == 1 && !endsWith(line, "\\"))
    quote = "";
  return StringRef::npos;
}

/// The rules that a comment lists; one empty name if it asks to ignore but lists none.
std::vector<std::string> rulesIn(StringRef comment) {
  for (StringRef part : llvm::split(comment, '#')) { // It may follow another tool's comment.
    part = part.ltrim();
    if (!part.consume_front("ddplint:"))
      continue;
    part = part.ltrim();
    if (!part.consume_front("ignore[") || !part.contains(']'))
      return {""};
    std::vector<std::string> rules;
    for (const StringRef rule : llvm::split(part.split(']').first, ','))
      rules.push_back(rule.trim().str());
    return rules;
  }
  return {};
}

} // namespace

std::vector<IgnoreComment> findIgnoreComments(const std::string &file, std::string_view source) {
  std::vector<IgnoreComment> comments;
  std::size_t placed = 0;
  StringRef quote;
  int number = 0;
  StringRef text(source);
  text.consume_front("\uFEFF");
  while (!text.empty()) {
    ++number;
    const StringRef line = takeLine(text);
    const std::size_t start = commentStart(line, quote);
    for (std::string &rule : rulesIn(line.substr(start)))
      comments.push_back({{file, number, static_cast<int>(start) + 1,
                           static_cast<int>(line.size()) + 1, line.str()},
                          0,
                          std::move(rule)});
    if (!line.take_front(start).trim().empty())
      for (; placed < comments.size(); ++placed)
        comments[placed].covered_line = number;
  }
  return comments;
}

std::vector<IgnoreComment> &IgnoreComments::of(const std::string &file) {
  std::error_code error;
  const fs::path path = fs::weakly_canonical(file, error);
  const auto [entry, added] = files_.try_emplace(path);
  if (added && path.extension() == ".py" && fs::is_regular_file(path, error) &&
      access(path.c_str(), R_OK) == 0) {
    const fs::path copy = overlay_ + path.string();
    entry->second = findIgnoreComments(path, readFile(fs::exists(copy, error) ? copy : path));
  }
  return entry->second;
}

bool IgnoreComments::silence(const Finding &finding) {
  bool silenced = false;
  const auto look = [&](const Place &place) {
    for (IgnoreComment &comment : of(place.file))
      if (comment.covered_line == place.line && comment.rule == finding.rule)
        silenced = comment.used = true;
  };
  look(finding.location.place);
  for (const Note &note : finding.notes)
    look(note.place);
  return silenced;
}

std::vector<Finding> IgnoreComments::takeStale(const std::string &file, bool unused_too) {
  std::vector<Finding> findings;
  for (IgnoreComment &comment : of(file)) {
    const std::string mistake =
        comment.rule.empty() ? "this comment names no rule" : whyNoRule(comment.rule);
    if (comment.used || (mistake.empty() && !unused_too))
      continue;
    comment.used = true;
    findings.push_back(
        {.rule = kStaleIgnore,
         .severity = Finding::Severity::warning,
         .settings = {kSettings.begin(), kSettings.end()},
         .message = mistake.empty() ? "there is no `" + comment.rule + "` finding to ignore here"
                                    : mistake,
         .location = {comment.place, "silences nothing"},
         .help = mistake.empty()
                     ? "remove the rule from the comment"
                     : "write `# ddplint: ignore[RULE]`; `ddplint rule` lists the rules"});
  }
  return findings;
}

} // namespace ddplint
