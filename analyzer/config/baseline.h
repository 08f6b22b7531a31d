// The findings that a project has accepted for now, so that only new ones stop it.
#pragma once

#include "report/report.h"

#include <filesystem>
#include <set>

namespace ddplint {

class Baseline {
public:
  /// Empty if `file` does not exist. Throws InputError if it is damaged.
  explicit Baseline(const std::filesystem::path &file);

  /// Line numbers play no part. A finding that takes a parameter more than it did is new.
  bool covers(const TargetReport &report, const Finding &finding) const;

  /// Replaces the entries of these targets, keeps the others and writes the file.
  /// Returns how many findings it recorded.
  std::size_t record(const std::vector<TargetReport> &reports);

private:
  struct Entry {
    std::string target;
    std::string rule;
    std::string code; ///< The source line; only for a finding without parameters to know it by.
    std::set<std::string> parameters;

    bool operator<(const Entry &other) const {
      return std::tie(target, rule, code, parameters) <
             std::tie(other.target, other.rule, other.code, other.parameters);
    }
  };

  std::string portableName(const std::string &target) const;
  Entry entryFor(const TargetReport &report, const Finding &finding) const;

  std::filesystem::path file_;
  std::set<Entry> entries_;
};

} // namespace ddplint
