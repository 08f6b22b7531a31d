#include "rules/rule.h"

namespace ddplint {

#define RULE(name, function) std::optional<Diagnosis> function(Evidence &, const Symptom &);
#include "rules/rules.def"
#undef RULE

llvm::ArrayRef<Rule> allRules() {
  static const std::vector<Rule> rules{
#define RULE(name, function) {name, function},
#include "rules/rules.def"
#undef RULE
  };
  return rules;
}

} // namespace ddplint
