// One rank's sighting of one symptom.
#pragma once

#include "explain/diagnosis.h"

namespace ddplint::explain {

struct Seen {
  Symptom symptom;
  int rank;
  const Sighting *sighting;
};

/// In the order of the log.
std::vector<Seen> sightingsOf(const LogFacts &facts, Symptom symptom);

bool precedes(const Sighting &first, const Sighting &second);

/// For a sighting that has a meaning.
Diagnosis diagnoseByWording(const Seen &error);

} // namespace ddplint::explain
