#include "rules/rule.h"

namespace ddplint {

#define RULE(name, function, ...) std::optional<Diagnosis> function(Evidence &, const Symptom &);
#include "rules/rules.def"
#undef RULE

llvm::ArrayRef<Rule> allRules() {
  static const std::vector<Rule> rules{
#define RULE(name, function, harm, remedy) {name, function, Harm::harm, Remedy::remedy},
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
