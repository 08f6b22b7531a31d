#include "report/columns.h"
#include "report/formats.h"
#include "report/text.h"
#include "support/target.h"

#include <llvm/ADT/StringExtras.h>

#include <ostream>

namespace ddplint {
namespace {

/// A line break would let the model's text start a command of its own.
std::string escape(std::string_view text, llvm::StringRef reserved) {
  std::string escaped;
  for (const char c : text)
    escaped += reserved.contains(c) ? "%" + llvm::toHex(llvm::StringRef(&c, 1)) : std::string(1, c);
  return printable(escaped);
}

void annotate(std::ostream &out, const char *level, const std::string &title, const Place &place,
              const std::string &message) {
  constexpr const char *kInMessage = "%\r\n";
  constexpr const char *kInProperty = "%\r\n:,";
  out << "::" << level << " title=" << escape(title, kInProperty)
      << ",file=" << escape(repositoryPath(place.file), kInProperty) << ",line=" << place.line;
  if (place.column > 0)
    out << ",col=" << characterColumn(place.text, place.column);
  if (place.end_column > 0)
    out << ",endColumn=" << characterColumn(place.text, place.end_column);
  out << "::" << escape(message, kInMessage) << '\n';
}

} // namespace

void writeGithub(std::ostream &out, const std::vector<TargetReport> &reports) {
  for (const TargetReport &report : reports) {
    if (const std::string why = whyUndecided(report); !why.empty())
      annotate(out, "error", "ddplint", {fileOfTarget(report.target), 1},
               "cannot check " + report.target + ": " + why);
    for (const Finding &finding : report.findings)
      if (report.appliesToJob(finding))
        annotate(out, finding.severity == Severity::advice ? "notice" : name(finding.severity),
                 "ddplint (" + finding.rule + ")", ownPlace(report, finding),
                 describeFinding(report, finding));
  }
}

} // namespace ddplint
