// The fixes that might cure a finding, before any has been tried.
#pragma once

#include "fix/subject.h"

namespace ddplint {

struct Proposal {
  /// What the user is shown. Without `ways`, it is shown untried and has no edits.
  Fix fix;
  /// Different edits to the same end, the most natural first. The first that passes is offered.
  std::vector<Splices> ways;
  /// The job's setting once it is applied, if that changes.
  std::optional<Setting> setting;
  /// The first of `ways` is right for runs that were not analysed too. All other edits are unsafe.
  bool first_way_is_safe = false;
  /// Why an edit that often is safe is not, in words that follow "since".
  std::string doubt;

  /// Ignores a way that is empty or already there.
  void addWay(Splices way);
};

inline constexpr const char *kTrainFirstComment =
    "# train() freezes parameters, which has to happen before DDP lists them.";

/// The best first.
std::vector<Proposal> proposeFixes(const Subject &subject, const Finding &finding);

/// Finds the places where the user's code has the model of `names` before DDP wraps it. For each,
/// adds a way that inserts the lines from `write` there and also makes the edits `also`.
/// `write` is given the expression for the model, and the node next to which its lines go.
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
std::vector<Proposal> reduceUnusedShards(const Subject &subject, const Finding &finding);
/// Empty if the job would not run under `setting`, or its framework has no way to choose it.
std::optional<Proposal> switchSetting(const Subject &subject, const Finding &finding,
                                      Setting setting);

/// The edits that make every checkpoint of the job non-reentrant, as far as its own code says.
Splices allNonReentrant(const Subject &subject);

} // namespace ddplint
