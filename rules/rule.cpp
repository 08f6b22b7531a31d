#include "rules/rule.h"

namespace ddplint {

using Diagnoser = std::optional<Diagnosis>(Evidence &, const Symptom &);
using Inspector = void(Evidence &, Setting, const Warn &);

#define DIAGNOSES(function) Diagnoser function;
#define INSPECTS(function) Inspector function;
#define NONE
#define RULE(name, diagnose, inspect, ...) diagnose inspect
#include "rules/rules.def"
#undef RULE
#undef NONE
#undef INSPECTS
#undef DIAGNOSES

#define DIAGNOSES(function) function
#define INSPECTS(function) function
#define NONE nullptr

llvm::ArrayRef<Rule> allRules() {
  static const std::vector<Rule> rules{
#define RULE(name, diagnose, inspect, harm, remedy)                                                \
  {name, diagnose, inspect, Harm::harm, Remedy::remedy},
#include "rules/rules.def"
#undef RULE
  };
  return rules;
}

Harm harmOf(std::string_view rule) {
  for (const Rule &each : allRules())
    if (each.name == rule)
      return each.harm;
  return Harm::error;
}

Remedy remedyOf(std::string_view rule) {
  for (const Rule &each : allRules())
    if (each.name == rule)
      return each.remedy;
  return Remedy::flags;
}

} // namespace ddplint
