#include "cli/verify_command.h"

#include "cli/check_command.h"
#include "cli/named_fix.h"
#include "cli/progress.h"
#include "cli/python_command.h"
#include "judge/judge.h"
#include "support/environment.h"
#include "support/error.h"
#include "verify/write.h"

#include <llvm/ADT/STLExtras.h>

#include <iostream>

namespace ddplint {
namespace {

using namespace verify;

struct PlannedRun {
  std::size_t target = 0;
  RunPlan plan;
  Account account;
};

bool isUnderTorchrun() { return !environmentValue("TORCHELASTIC_RUN_ID").empty(); }

/// Under torchrun every rank has its own ddplint, and only the first reports.
bool isFollower() {
  const std::string rank = environmentValue("RANK");
  return isUnderTorchrun() && !rank.empty() && rank != "0";
}

std::string describeProgress(const std::vector<const RunPlan *> &plans, const Sandbox &sandbox) {
  std::size_t done = 0;
  while (done + 1 < plans.size() && sandbox.isOver(done))
    ++done;
  return "[" + std::to_string(done) + "/" + std::to_string(plans.size()) + "] verifying " +
         plans[done]->target + " under " + name(plans[done]->setting);
}

std::string whyNotRunnable(const LoadedTarget &loaded) {
  if (!loaded.graph)
    return loaded.error;
  if (loaded.kind == TargetKind::graph)
    return "a saved graph cannot be run; name its job";
  if (const Coverage &coverage = loaded.graph->coverage; coverage.launch > 1)
    return "the prediction is for launch " + std::to_string(coverage.launch) + " of the " +
           std::to_string(coverage.launches) +
           " that the command makes, and only a first launch can be replayed; verify a command "
           "that makes that launch alone";
  return "";
}

class Verifier {
public:
  explicit Verifier(const VerifyOptions &options)
      : options_(options), project_(openProject(options.project)),
        loaded_(loadConfigured(project_.targets)), verifications_(loaded_.size()) {}

  int run() {
    for (const ConfiguredTarget &configured : project_.targets)
      settings_.push_back(configured.options.setting());
    if (!options_.fix.empty())
      applyNamedFix(options_.fix, project_.targets, loaded_, settings_,
                    workspace_.emplace(parser()));

    std::vector<PlannedRun> runs;
    for (std::size_t target = 0; target < loaded_.size(); ++target)
      plan(target, runs);
    launchAll(runs);
    for (const PlannedRun &run : runs)
      verifications_[run.target].observations.push_back(observe(run.plan, run.account));
    if (options_.measure_find_unused)
      measure();

    // torchrun ends every rank as soon as one exits with a failure, which would lose the report.
    if (isFollower() && llvm::all_of(reports_, [](const auto &each) { return each.error.empty(); }))
      return 0;
    if (options_.output_format == "json")
      writeJson(std::cout, reports_, verifications_);
    else
      writeFull(std::cout, reports_, verifications_, wantsColour());
    return exitCode();
  }

private:
  std::vector<std::string> parser() const {
    return pythonCommand(project_.targets.front().options.python, "ddplint.syntax");
  }

  RunPlan basePlan(std::size_t target) const {
    const LoadedTarget &loaded = loaded_[target];
    return {.target = loaded.target,
            .kind = loaded.kind == TargetKind::archive  ? "archive"
                    : loaded.kind == TargetKind::script ? "script"
                                                        : "job",
            .options = project_.targets[target].options,
            .overlay = loaded.overlay,
            .ranks = options_.launch.ranks > 0 ? options_.launch.ranks : ranks_.at(target),
            .steps = options_.steps};
  }

  void plan(std::size_t target, std::vector<PlannedRun> &runs) {
    const LoadedTarget &loaded = loaded_[target];
    if (std::string error = whyNotRunnable(loaded); !loaded.graph || !error.empty()) {
      reports_.push_back({.target = loaded.target, .error = std::move(error)});
      return;
    }
    const Analysis analysis = analyse(*loaded.graph);
    reports_.push_back(buildReport(loaded.target, analysis, settings_[target]));
    verifications_[target].fix = options_.fix;
    ranks_[target] = ranksToRun(analysis);
    for (const Setting setting : kSettings)
      if (setting == reports_.back().setting ||
          (usesDdp(*loaded.graph) &&
           (options_.all_settings ||
            (options_.measure_find_unused && setting != Setting::static_graph)))) {
        RunPlan &plan = runs.emplace_back(PlannedRun{target, basePlan(target)}).plan;
        plan.setting = setting;
        for (const Finding &finding : reports_.back().findings)
          plan.reported_rules.push_back(finding.rule);
        planReplay(analysis, plan);
      }
  }

  /// All runs of one interpreter and size go to one process, which then imports torch once.
  void launchAll(std::vector<PlannedRun> &runs) const {
    std::map<std::pair<std::string, int>, std::vector<PlannedRun *>> batches;
    for (PlannedRun &run : runs)
      batches[{run.plan.options.python, run.plan.ranks}].push_back(&run);
    for (const auto &[key, batch] : batches) {
      const std::string &python = key.first;
      std::vector<const RunPlan *> plans;
      for (const PlannedRun *run : batch)
        plans.push_back(&run->plan);
      Sandbox sandbox(isUnderTorchrun() ? Peers::torchrun : Peers::real);
      const Progress progress([&] { return describeProgress(plans, sandbox); });
      std::vector<Account> accounts =
          launch(plans, options_.launch, pythonCommand(python, "ddplint.verify"), sandbox);
      for (std::size_t index = 0; index < batch.size(); ++index)
        batch[index]->account = std::move(accounts[index]);
    }
  }

  void measure() {
    std::vector<PlannedRun> runs;
    for (std::size_t target = 0; target < loaded_.size(); ++target) {
      Verification &verification = verifications_[target];
      if (loaded_[target].kind == TargetKind::script)
        verification.cost = {.error = "a script's steps cannot be repeated under both settings"};
      if (reports_[target].strategy != Strategy::ddp)
        verification.cost = {.error = "only DDP has find_unused_parameters"};
      for (const Observation &seen : verification.observations)
        if (!seen.isClean() && seen.setting != Setting::static_graph)
          verification.cost = {.error = std::string("the job does not run under ") +
                                        name(seen.setting) + ", so there is nothing to compare"};
      if (!verification.cost && !verification.observations.empty())
        runs.emplace_back(PlannedRun{target, basePlan(target)}).plan.timed = true;
    }
    launchAll(runs);
    for (const PlannedRun &run : runs)
      verifications_[run.target].cost = measureCost(run.plan, run.account);
  }

  int exitCode() const {
    int code = 0;
    for (const auto &[report, verification] : llvm::zip(reports_, verifications_)) {
      if (!report.error.empty())
        return kCouldNotTell;
      for (const Observation &seen : verification.observations)
        if (seen.setting == report.setting && !seen.isClean())
          code = std::max(code, seen.could_run ? 1 : kCouldNotTell);
    }
    return code;
  }

  const VerifyOptions &options_;
  Project project_;
  std::optional<Workspace> workspace_; ///< Holds the files of a fix.
  std::vector<LoadedTarget> loaded_;
  std::vector<Setting> settings_;
  std::vector<TargetReport> reports_;
  std::vector<Verification> verifications_;
  std::map<std::size_t, int> ranks_; ///< By target, how many to run unless the user says.
};

} // namespace

int runVerify(const VerifyOptions &options) { return Verifier(options).run(); }

} // namespace ddplint
