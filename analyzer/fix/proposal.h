// The fixes that might cure a finding, before any has been tried.
#pragma once

#include "fix/subject.h"

namespace ddplint {

struct Proposal {
  /// Without `ways` it is offered as it stands, for display only.
  Fix fix;
  /// Different edits to the same end, the most natural first. The first that passes is offered.
  std::vector<Splices> ways;
  /// The job's setting once it is applied, if that changes.
  std::optional<Setting> setting;

  /// Ignores one that is empty or already there.
  void addWay(Splices way);
};

/// The best first.
std::vector<Proposal> proposeFixes(const Subject &subject, const Finding &finding);

/// Adds a way for each place where the code that `write` makes for the model that holds `names`
/// could run before the wrap, together with the edits `also`.
void addBeforeWrap(Proposal &proposal, const Subject &subject, const Names &names,
                   llvm::function_ref<Lines(const std::string &model, const Syntax &place)> write,
                   const Splices &also = {});

// Each of these makes one kind of fix.
Proposal freezeUnused(const Subject &subject, const Finding &finding);
Proposal freezeEarlier(const Subject &subject, const Finding &finding);
Proposal touch(const Subject &subject, const Names &names, bool sometimes_used);
Proposal nonReentrant(const Subject &subject, const Finding &finding);
Proposal registerContainer(const Subject &subject, const Finding &finding);
Proposal callWrapper(const Subject &subject, const Finding &finding);
Proposal changeBeforeWrap(const Subject &subject, const Finding &finding);
/// Empty if the job would not run under `setting`, or its framework has no way to choose it.
std::optional<Proposal> switchSetting(const Subject &subject, const Finding &finding,
                                      Setting setting);

/// The edits that make every checkpoint of the job non-reentrant, as far as its own code says.
Splices allNonReentrant(const Subject &subject);

} // namespace ddplint
