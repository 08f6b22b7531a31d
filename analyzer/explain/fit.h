// Holds a log against the analysis of the job that is said to have written it.
#pragma once

#include "explain/diagnosis.h"
#include "report/report.h"

namespace ddplint::explain {

/// A parameter that the log mentions.
struct LoggedParameter {
  int index = 0;
  std::string name;
  std::string rule; ///< Of the finding that accounts for it; empty if none does.
};

struct Fit {
  /// From best to worst.
  enum class Outcome : std::uint8_t { explained, unexplained, contradicted };
  Outcome outcome = Outcome::explained;
  std::vector<std::string> notes;
  std::vector<LoggedParameter> parameters;
  /// Under the setting that the log was written with, and with only the findings that bear on it.
  TargetReport report;
};

/// `report.setting` counts only if `setting_given`, and the log's own wording overrules it.
Fit fitLog(const LogFacts &facts, const Diagnosis &diagnosis, TargetReport report,
           bool setting_given);

const char *name(Fit::Outcome outcome);

} // namespace ddplint::explain
