#include "report/formats.h"

#include "support/files.h"
#include "support/process.h"

#include <gtest/gtest.h>

#include <sstream>

namespace ddplint {
namespace {

std::vector<TargetReport> reportWithFixes() {
  const Fix freeze{.name = "freeze",
                   .title = "freeze the head",
                   .applicability = Fix::Applicability::safe,
                   .effect = "it never trained anyway",
                   .snippet = "head.requires_grad_(False)\nreturn model\n",
                   .checked = true,
                   .edits = {{"net.py", 3, 1, 3, 1, "head.requires_grad_(False)\n"}}};
  const Fix flag{.name = "flag", .title = "pass the flag", .leaves_untrained = true};
  return {{.target = "job.py",
           .verdicts = {{.result = Result::ok}},
           .findings = {{.rule = "unused-parameter",
                         .settings = {Setting::plain},
                         .message = "unused",
                         .fixes = {freeze, flag}}}}};
}

std::size_t occurrences(const std::string &text, const std::string &part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

TEST(Formats, FullShowsEachFixWithItsCode) {
  std::ostringstream out;
  writeFull(out, reportWithFixes(), false);
  EXPECT_EQ(occurrences(out.str(), "  fix: freeze the head [safe, checked]\n"
                                   "     | head.requires_grad_(False)\n"
                                   "     | return model\n"
                                   "       it never trained anyway\n"
                                   "  fix: pass the flag [leaves parameters untrained]\n"),
            1)
      << out.str();
}

TEST(Formats, JsonListsEveryFix) {
  std::ostringstream out;
  writeJson(out, reportWithFixes());
  EXPECT_EQ(occurrences(out.str(), "\"applicability\""), 2);
  EXPECT_EQ(occurrences(out.str(), R"x("replacement": "head.requires_grad_(False)\n")x"), 1);
}

TEST(Formats, SarifChangesFilesOnlyForFixesWithEdits) {
  std::ostringstream out;
  writeSarif(out, reportWithFixes(), {"1", [](std::string_view) { return std::string_view(); }});
  EXPECT_EQ(occurrences(out.str(), "\"artifactChanges\""), 1);
  EXPECT_EQ(occurrences(out.str(), "fix: pass the flag"), 1);
  EXPECT_EQ(occurrences(out.str(), "\"\""), 0);
}

TEST(Formats, SarifCountsCharactersAndNoByteOrderMark) {
  const ScratchFolder folder;
  const std::string file = folder.path() / "net.py";
  for (const std::string before : {"x='.';", "\uFEFFx='\u00B0';", "x='\xB0';"}) {
    writeFile(file, before + "y\n");
    const int column = static_cast<int>(before.size()) + 1;
    std::vector<TargetReport> reports = reportWithFixes();
    reports[0].findings[0].fixes[0].edits = {{file, 1, column, 1, column + 1, "z"}};
    std::ostringstream out;
    writeSarif(out, reports, {"1", [](std::string_view) { return std::string_view(); }});
    EXPECT_EQ(occurrences(out.str(), "\"startColumn\": 7,"), 1) << before;
    EXPECT_EQ(occurrences(out.str(), "%SRCROOT%"), 1); // For job.py, and not for an absolute path.
  }
}

} // namespace
} // namespace ddplint
