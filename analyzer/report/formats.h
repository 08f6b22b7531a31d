// The output formats, a source file each.
#pragma once

#include "report/report.h"

#include <iosfwd>

namespace ddplint {

/// For people: source excerpts, grouped names and the three verdicts.
void writeFull(std::ostream &out, const std::vector<TargetReport> &reports, bool colour);

/// One finding as the full format shows it, without colour.
void writeFinding(std::ostream &out, const TargetReport &report, const Finding &finding);

/// A line for each finding, and one for each target's verdicts.
void writeConcise(std::ostream &out, const std::vector<TargetReport> &reports, bool colour);

/// One finding as the concise format shows it.
void writeConciseFinding(std::ostream &out, const TargetReport &report, const Finding &finding,
                         bool colour);

/// For programs; schema/report.schema.json defines the fields.
void writeJson(std::ostream &out, const std::vector<TargetReport> &reports);

/// The workflow commands that GitHub Actions turns into annotations.
void writeGithub(std::ostream &out, const std::vector<TargetReport> &reports);

/// What SARIF says about the tool itself.
struct SarifTool {
  std::string version;
  std::string_view (*page)(std::string_view rule); ///< Markdown; empty if the rule has none.
};

/// SARIF 2.1.0, within what GitHub's code scanning accepts.
void writeSarif(std::ostream &out, const std::vector<TargetReport> &reports, const SarifTool &tool);

} // namespace ddplint
