// The entry point for fixes: proposes them, checks them, and applies the best.
#pragma once

#include "report/report.h"

#include <functional>
#include <iosfwd>

namespace ddplint {

struct FixOptions {
  bool show = false;
  bool diff = false;
  bool apply = false;
  bool unsafe = false;
  std::string only; ///< If set, no fix of another name is tried.

  bool wanted() const { return show || diff || apply; }
};

struct AnalysedTarget {
  TargetReport report;
  std::optional<Graph> graph;
  bool is_code = false; ///< It was captured from Python source, so an edit can be tried on it.
};

/// A target to analyse again, with the files of the folder `overlay` in place of the real ones.
struct Trial {
  std::size_t target = 0; ///< Its position in `targets`.
  Setting setting = Setting::plain;
  std::string overlay;
};
/// Answers a whole batch at once, since each call starts Python.
using Analyser = std::function<std::vector<AnalysedTarget>(const std::vector<Trial> &)>;

/// Gives the findings their checked fixes. With `diff` or `apply`, the reports become those of the
/// fixed jobs, and `log` is told what was fixed. Returns the patch if `diff` is set.
/// `parser` is the command that runs ddplint.syntax.
std::string fixTargets(std::vector<AnalysedTarget> &targets, const FixOptions &options,
                       const std::vector<std::string> &parser, const Analyser &analyse,
                       std::ostream &log);

} // namespace ddplint
