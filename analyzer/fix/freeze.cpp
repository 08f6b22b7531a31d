// Freezing before the wrap, so that DDP does not wait for a parameter.
#include "fix/proposal.h"
#include "graph/gaps.h"

#include "fix/safe_freeze.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

using Applicability = Fix::Applicability;

/// More parts than this are frozen in a loop.
constexpr std::size_t kMaxStatements = 3;

Lines freezeLines(const std::string &model, const std::vector<Part> &parts, bool by_name,
                  const std::string &variable) {
  Lines lines;
  for (const Part &part : parts)
    lines.push_back(spell(model, part, by_name));
  if (lines.size() <= kMaxStatements) {
    for (std::string &line : lines)
      line += ".requires_grad_(False)";
    return lines;
  }
  lines = bracketed("for " + variable + " in (", lines, "):");
  lines.push_back("\t" + variable + ".requires_grad_(False)");
  return lines;
}

void addFreezes(Proposal &proposal, const Subject &subject, const Names &names) {
  const std::vector<Part> modules = cover(names, subject.trainableExcept(names));
  // Freezing a whole module is wrong if it shares a weight with a module in use, which the names
  // do not show. So freezing each parameter on its own is tried next.
  std::vector<Part> parameters;
  for (const std::string &name : names)
    parameters.push_back({name});
  const auto add = [&](const std::vector<Part> &parts, bool by_name) {
    addBeforeWrap(proposal, subject, names, [&](const std::string &model, const Syntax &place) {
      return freezeLines(model, parts, by_name, freshName(place, "frozen"));
    });
  };
  add(modules, false);
  add(parameters, false);
  add(parameters, true);
  proposal.fix.snippet = asSnippet(freezeLines("model", modules, false, "frozen"));
}

/// Whether no step, not even one down a forced branch, gives any of them a gradient.
bool neverTrain(const Subject &subject, const Names &names) {
  for (const llvm::BitVector &fired : subject.usage.fired)
    for (const unsigned id : fired.set_bits())
      if (names.contains(subject.graph.parameters[id].name))
        return false;
  return true;
}

/// Makes the edit that `find` returns the proposal's first way, or else records why there is none.
void addSafeWay(Proposal &proposal, const Subject &subject, const Names &names,
                SafeEdit (*find)(const Subject &, const Names &)) {
  const bool saw_all = subject.report.ownVerdict().limits.empty() &&
                       llvm::none_of(caveatsOf(subject.graph),
                                     [](const Remark &each) { return each.hides_branches; });
  SafeEdit edit = find(subject, names);
  if (!edit.splices.empty() && !saw_all)
    edit = {.doubt = "training may take branches that were not analysed"};
  proposal.first_way_is_safe = !edit.splices.empty();
  proposal.doubt = edit.doubt;
  proposal.addWay(std::move(edit.splices));
}

} // namespace

Proposal freezeUnused(const Subject &subject, const Finding &finding) {
  const Names names = parametersOf(finding);
  Proposal proposal{
      {.name = "freeze",
       .title = "if they are not meant to train, freeze them before wrapping",
       .applicability = Applicability::unsafe,
       .effect = "the steps that were analysed train as before, at no cost; if they were meant to "
                 "train, this hides that they do not",
       .leaves_untrained = true}};
  // If a gradient is cut or an output ignored, the layer was probably meant to train.
  if (remedyOf(finding.rule) == Remedy::freeze && neverTrain(subject, names))
    addSafeWay(proposal, subject, names, freezeDeadLayers);
  addFreezes(proposal, subject, names);
  return proposal;
}

Proposal freezeEarlier(const Subject &subject, const Finding &finding) {
  const Names names = parametersOf(finding);
  const bool never_train = neverTrain(subject, names);
  Proposal proposal{
      {.name = "freeze",
       .title = "freeze them before wrapping",
       .applicability = Applicability::unsafe,
       .effect = never_train ? "the steps that were analysed train as before, at no cost"
                             : "they no longer train in the steps before the job freezes them",
       .leaves_untrained = !never_train}};
  if (never_train)
    addSafeWay(proposal, subject, names, repeatFreezeBeforeWrap);
  const auto freezes = subject.changes(ParameterChange::Kind::freeze, names);
  const bool by_train_method = llvm::any_of(freezes, [&](const ParameterChange *change) {
    return change->stack != kNone && llvm::any_of(subject.graph.stacks[change->stack], [&](Id id) {
             return subject.graph.frames[id].function == "train";
           });
  });
  if (by_train_method)
    addBeforeWrap(proposal, subject, names, [](const std::string &model, const Syntax &) {
      return Lines{kTrainFirstComment, model + ".train()"};
    });
  addFreezes(proposal, subject, names);
  return proposal;
}

} // namespace ddplint
