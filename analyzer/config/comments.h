// `# ddplint: ignore[rule, ...]` in the user's source.
#pragma once

#include "report/report.h"

#include <map>

namespace ddplint {

struct IgnoreComment {
  Place place;
  int covered_line = 0; ///< Its own, or the next line of code if it stands alone.
  std::string rule;     ///< One comment with several rules gives several of these; empty if none.
  bool used = false;
};

/// Text inside a string literal is no comment.
std::vector<IgnoreComment> findIgnoreComments(const std::string &file, std::string_view source);

/// The comments of every file asked about, and which of them have silenced something.
class IgnoreComments {
public:
  /// `overlay` is a folder of edited copies, as for a trial of a fix.
  explicit IgnoreComments(std::string overlay = "") : overlay_(std::move(overlay)) {}

  /// Whether a comment for the rule covers the finding's line or the line of one of its notes.
  bool silence(const Finding &finding);

  /// A finding for each comment in `file` that names no real rule and, if `unused_too`, for each
  /// that has silenced nothing. Each comment is reported once.
  std::vector<Finding> takeStale(const std::string &file, bool unused_too);

private:
  std::vector<IgnoreComment> &of(const std::string &file);

  std::string overlay_;
  std::map<std::string, std::vector<IgnoreComment>> files_;
};

} // namespace ddplint
