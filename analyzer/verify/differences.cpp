#include "verify/differences.h"

#include "report/text.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint::verify {
namespace {

/// Of a script only, since a job has no launch of its own.
bool hasOtherNodes(const RunPlan &run, const Account &account) {
  return run.kind == "script" && account.ranks_per_node > 0 &&
         account.ranks_per_node != std::min<int>(run.world.ranks_per_node, account.ranks.size());
}

std::string describeCompiler(const RunPlan &run) {
  return run.compiles ? "torch.compile made graphs but no kernels" : "torch.compile was off";
}

bool isAboutWhichGpu(Rejection rejection) {
  return rejection == Rejection::shared_gpu || rejection == Rejection::absent_gpu ||
         rejection == Rejection::inputs_elsewhere;
}

} // namespace

std::vector<std::string> listDifferences(const RunPlan &run, const Account &account) {
  std::vector<std::string> differences;
  const auto add = [&](bool differs, std::string clause) {
    if (differs)
      differences.push_back(std::move(clause));
  };
  const bool is_script = run.kind == "script", on_gloo = account.backend != "nccl";
  add(is_script && run.world.size != std::ssize(account.ranks),
      "it had " + counted(account.ranks.size(), "rank") + ", not " +
          std::to_string(run.world.size));
  add(hasOtherNodes(run, account), "a node had " + counted(account.ranks_per_node, "rank") +
                                       ", not " + std::to_string(run.world.ranks_per_node));
  add(is_script && run.world.size > run.world.ranks_per_node, "all nodes were on one machine");
  add(on_gloo && run.asks_for_nccl, "Gloo and the CPU stood in for NCCL and the GPUs");
  add(run.is_compiled, describeCompiler(run));
  add(is_script && on_gloo, "the stand-ins of `ddplint run` were on, so from_pretrained gives "
                            "random weights");
  add(!run.short_epochs.empty(), "epochs were cut short");
  add(llvm::any_of(run.witness, [](const ReplayedStep &step) { return step.skipped > 0; }),
      "counters jumped over steps that were not run");
  add(llvm::any_of(run.witness, steersDraws),
      "draws, clocks or routes were steered the way of the witness");
  return differences;
}

std::string whyNotComparable(const RunPlan &run, const Account &account) {
  const Expectation *first = run.prediction.first();
  const Rejection rejection = first != nullptr ? first->rejection : Rejection::none;
  if (run.is_compiled || (first != nullptr && first->needs_compiler))
    return "the prediction is for the compiled model, and " + describeCompiler(run);
  if (rejection != Rejection::none && rejection != Rejection::raised && account.backend != "nccl")
    return "the prediction is for NCCL and GPUs, and the run was on Gloo";
  if (isAboutWhichGpu(rejection) && account.shares_gpu)
    return "the prediction is for ranks that have a GPU each, and these shared one";
  if (run.world.size > std::ssize(account.ranks))
    return "the prediction is for " + std::to_string(run.world.size) +
           " ranks; --ranks sets how many are run";
  if (hasOtherNodes(run, account))
    return "the prediction is for nodes of " + counted(run.world.ranks_per_node, "rank");
  return "";
}

} // namespace ddplint::verify
