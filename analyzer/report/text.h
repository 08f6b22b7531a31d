// Wording that the formats for people share.
#pragma once

#include "report/report.h"

namespace ddplint {

inline constexpr const char *kRed = "1;31";
inline constexpr const char *kGreen = "1;32";
inline constexpr const char *kYellow = "1;33";
inline constexpr const char *kBlue = "1;34";
inline constexpr const char *kBold = "1";

/// `text` in a terminal's `style` if `colour` is on.
std::string painted(bool colour, const char *style, const std::string &text);
const char *styleOf(Result result);
const char *styleOf(Finding::Severity severity);

/// "runs", "may fail", "fails" or "unknown".
const char *wordFor(Result result);

/// Relative to the working folder where that is shorter, and to its package for a library's file.
std::string shortPath(const Place &place);

/// `path:line`, or empty if the place is unknown.
std::string shortPlace(const Place &place);

/// Text from the user's model, with control characters made harmless for a terminal.
std::string printable(std::string_view text);

/// Printable, and without the middle of a long command.
std::string shortTarget(const std::string &target);

/// Such as "1 step" and "2 steps".
std::string counted(std::size_t count, const std::string &noun);

/// Columns count bytes, and terminals and editors count characters.
std::size_t characters(std::string_view text);

/// Such as `blocks.{20..23}.*  (DDP indices 4-51)`.
std::string describeParameters(const TargetReport &report, const Finding &finding);

/// The title, and how far the fix can be trusted.
std::string describeFix(const Fix &fix);

/// The message, parameters, notes, help and fixes on a line each, for formats without excerpts.
std::string describeFinding(const TargetReport &report, const Finding &finding);

/// Why the report is undecided; empty if it is not.
std::string whyUndecided(const TargetReport &report);

/// Where to pin a finding in the user's repository: its first line that is not a library's, else
/// the top of the target.
Place ownPlace(const TargetReport &report, const Finding &finding);

/// Relative to the enclosing git repository, or to the working folder without one. A file
/// outside it keeps its absolute path.
std::string repositoryPath(const std::string &file);

} // namespace ddplint
