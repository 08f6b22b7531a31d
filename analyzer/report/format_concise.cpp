#include "report/formats.h"
#include "report/text.h"

#include <llvm/ADT/StringRef.h>

#include <ostream>

namespace ddplint {

void writeConciseFinding(std::ostream &out, const TargetReport &report, const Finding &finding,
                         bool colour) {
  const Place place = ownPlace(report, finding);
  out << painted(colour, kBold, shortPlace(place)) << ':' << std::max(place.column, 1) << ": "
      << painted(colour, styleOf(finding.severity),
                 name(finding.severity) + ("[" + finding.rule + "]"))
      << ' ' << printable(finding.message) << '\n';
}

void writeConcise(std::ostream &out, const std::vector<TargetReport> &reports, bool colour) {
  for (const TargetReport &report : reports) {
    for (const Finding &finding : report.findings)
      if (report.appliesToJob(finding))
        writeConciseFinding(out, report, finding, colour);
    out << painted(colour, kBold, shortTarget(report.target)) << ": ";
    const char *separator = "";
    for (const ReportedVerdict &verdict : report.shownVerdicts())
      out << std::exchange(separator, ", ") << report.labelOf(verdict) << ' '
          << painted(colour, styleOf(verdict.result), wordFor(verdict.result));
    if (!report.ignored.empty())
      out << "; " << counted(report.ignored.size(), "finding") << " ignored";
    if (const std::string why = whyUndecided(report); !why.empty())
      out << (report.error.empty() ? "; " : painted(colour, kRed, "error") + ": ")
          << printable(llvm::StringRef(why).split('\n').first);
    out << '\n';
  }
}

} // namespace ddplint
