#pragma once

#include "explain/log_facts.h"

#include <optional>
#include <string>
#include <vector>

namespace ddplint::explain {

/// What a log alone shows.
struct Diagnosis {
  Symptom symptom{};
  std::string message;
  Sighting evidence;
  std::vector<int> suspects; ///< The ranks that died first, fell behind or differ from the rest.
  std::vector<std::string> notes;
  std::vector<std::string> help;
  std::vector<LogPlace> calls; ///< The lines of the user's code at which ranks wait.
};

/// Picks the failure that the others in the log follow from. Empty if the log has no error that is
/// known and no stall.
std::optional<Diagnosis> diagnose(const LogFacts &facts);

/// Says that there is nothing to explain, and what else the log shows.
std::string whyNothingToExplain(const LogFacts &facts);

/// A note for each reason why files were not read.
std::vector<std::string> describeSkipped(const LogFacts &facts);

const char *name(Symptom symptom);

} // namespace ddplint::explain
