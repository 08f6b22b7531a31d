#include "report/text.h"

#include "report/names.h"
#include "support/target.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <filesystem>

namespace ddplint {

namespace fs = std::filesystem;

std::string painted(bool colour, const char *style, const std::string &text) {
  return colour ? std::string("\x1b[") + style + "m" + text + "\x1b[0m" : text;
}

const char *styleOf(Result result) {
  return std::array{kGreen, kRed, kRed, kYellow}.at(static_cast<std::size_t>(result));
}

const char *styleOf(Finding::Severity severity) {
  return std::array{kRed, kYellow, kBlue}.at(static_cast<std::size_t>(severity));
}

const char *wordFor(Result result) {
  static constexpr std::array kWords{"runs", "may fail", "fails", "unknown"};
  return kWords.at(static_cast<std::size_t>(result));
}

std::string shortPath(const Place &place) {
  constexpr std::string_view kInstalled = "-packages/";
  if (const auto at = place.file.rfind(kInstalled); place.library && at != std::string::npos)
    return place.file.substr(at + kInstalled.size());
  std::error_code error;
  const std::filesystem::path path = std::filesystem::path(place.file).lexically_normal();
  const std::string relative = path.lexically_relative(std::filesystem::current_path(error));
  return !relative.empty() && relative.size() < path.native().size() ? relative : path.native();
}

std::string shortPlace(const Place &place) {
  return place.file.empty() ? "" : printable(shortPath(place)) + ":" + std::to_string(place.line);
}

std::string printable(std::string_view text) {
  std::string safe(text);
  for (char &c : safe)
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f')
      c = c == '\t' ? ' ' : '?';
  // U+0080 to U+009F are controls too. The length stays, since columns count bytes.
  for (std::size_t at = 0; at + 1 < safe.size(); ++at)
    if (safe[at] == '\xC2' && (safe[at + 1] & 0xE0) == 0x80)
      safe.replace(at, 2, "??");
  return safe;
}

std::string shortTarget(const std::string &target) {
  constexpr std::size_t kLongest = 80, kStart = 60;
  if (!target.starts_with("run ") || target.size() <= kLongest)
    return printable(target);
  std::string text;
  bool has_script = false;
  for (std::size_t at = 0; const llvm::StringRef word : llvm::split(target, ' ')) {
    // The script's name says most, and often follows many options of the launcher.
    const bool is_script =
        std::string_view(word).ends_with(".py") && !std::exchange(has_script, true);
    if ((at += word.size() + 1) <= kStart || is_script)
      text += (text.empty() ? "" : " ") + word.str();
    else if (!text.ends_with("…"))
      text += " …";
  }
  return printable(text);
}

std::string counted(std::size_t count, const std::string &noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::size_t characters(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
}

std::string describeParameters(const TargetReport &report, const Finding &finding) {
  constexpr std::size_t kMaxNameGroups = 6;
  std::vector<std::string> groups = groupNames(finding.parameters, report.parameters);
  if (const std::size_t count = groups.size(); count > kMaxNameGroups) {
    groups.resize(kMaxNameGroups);
    groups.push_back("and " + std::to_string(count - kMaxNameGroups) + " more");
  }
  std::string text = printable(llvm::join(groups, ", "));
  if (const std::string indices = groupIndices(finding.parameters); !indices.empty())
    text += (finding.parameters.size() == 1 ? "  (DDP index " : "  (DDP indices ") + indices + ")";
  return text;
}

std::string describeFix(const Fix &fix) {
  std::vector<std::string> tags;
  if (fix.applicability != Fix::Applicability::display_only)
    tags.emplace_back(name(fix.applicability));
  if (fix.checked)
    tags.emplace_back("checked");
  if (fix.leaves_untrained)
    tags.emplace_back("leaves parameters untrained");
  return printable(fix.title) + (tags.empty() ? "" : " [" + llvm::join(tags, ", ") + "]");
}

std::string describeFinding(const TargetReport &report, const Finding &finding) {
  std::string text = printable(finding.message);
  if (!finding.parameters.empty())
    text += "\nparameters: " + describeParameters(report, finding);
  const auto add = [&](const Note &note) {
    if (!note.message.empty())
      text += "\nnote: " + printable(note.message) +
              (note.place.file.empty() ? "" : ", at " + shortPlace(note.place));
  };
  add(finding.location);
  std::ranges::for_each(finding.notes, add);
  if (!finding.help.empty())
    text += "\nhelp: " + printable(finding.help);
  for (const Fix &fix : finding.fixes)
    text += "\nfix: " + describeFix(fix);
  return text + "\ntarget: " + printable(report.target);
}

std::string whyUndecided(const TargetReport &report) {
  if (!report.error.empty())
    return report.error;
  if (!report.isUndecided())
    return "";
  const Note &limit = report.ownVerdict().limits.front();
  return limit.message + (limit.place.file.empty() ? "" : ", at " + shortPlace(limit.place));
}

Place ownPlace(const TargetReport &report, const Finding &finding) {
  const auto is_own = [](const Note &note) {
    return !note.place.file.empty() && note.place.line > 0 && !note.place.library;
  };
  if (is_own(finding.location))
    return finding.location.place;
  const auto note = std::ranges::find_if(finding.notes, is_own);
  return note != finding.notes.end() ? note->place : Place{fileOfTarget(report.target), 1};
}

std::string repositoryPath(const std::string &file) {
  std::error_code error;
  const fs::path working = fs::current_path(error);
  fs::path root = working;
  while (root.has_relative_path() && !fs::exists(root / ".git", error))
    root = root.parent_path();
  if (!fs::exists(root / ".git", error))
    root = working;
  const fs::path path = (working / file).lexically_normal();
  const fs::path relative = path.lexically_relative(root);
  return relative.empty() || *relative.begin() == ".." ? path : relative;
}

} // namespace ddplint
