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
};

/// Picks the failure that the others in the log follow from. Empty if the log has no error of DDP
/// and no stall.
std::optional<Diagnosis> diagnose(const LogFacts &facts);

/// Says that there is nothing to explain, and what else the log shows.
std::string whyNothingToExplain(const LogFacts &facts);

const char *name(Symptom symptom);

} // namespace ddplint::explain
