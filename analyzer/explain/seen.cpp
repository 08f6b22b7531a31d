#include "explain/seen.h"

#include "explain/known_errors.h"

#include <algorithm>

namespace ddplint::explain {

std::vector<Seen> sightingsOf(const LogFacts &facts, Symptom symptom) {
  std::vector<Seen> found;
  for (const auto &[key, sighting] : facts.sightings)
    if (key.first == symptom)
      found.push_back({symptom, key.second, &sighting});
  std::stable_sort(found.begin(), found.end(), [](const Seen &a, const Seen &b) {
    return a.sighting->place < b.sighting->place;
  });
  return found;
}

bool precedes(const Sighting &first, const Sighting &second) {
  return first.place.file == second.place.file && first.place.line < second.place.line;
}

Diagnosis diagnoseByWording(const Seen &error) {
  const Meaning &meaning = *error.sighting->meaning;
  return {.symptom = error.symptom,
          .message = meaning.message,
          .evidence = *error.sighting,
          .help = {meaning.help}};
}

} // namespace ddplint::explain
