#pragma once

#include "explain/fit.h"

#include <iosfwd>

namespace ddplint::explain {

struct Explanation {
  LogFacts facts;
  Diagnosis diagnosis;
  std::optional<Fit> fit; ///< Only with a target.
};

void writeText(std::ostream &out, const Explanation &explanation, bool colour);

/// docs/explain.md lists the fields.
void writeJson(std::ostream &out, const Explanation &explanation);

} // namespace ddplint::explain
