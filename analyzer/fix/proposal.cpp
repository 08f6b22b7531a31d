// Which fixes suit which cause, and in what order.
#include "fix/proposal.h"

#include "fix/training_edits.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// The parameters that only some steps use. If `experts.0.weight` is one, then so is an
/// `experts.5.weight` that no explored step happened to use: freezing it would be wrong.
Names sometimesUsed(const TargetReport &report) {
  Names names;
  for (const Finding &finding : report.findings)
    if (wantsFix(report, finding) && remedyOf(finding.rule) == Remedy::tolerate)
      names.merge(parametersOf(finding));
  // A role is a name without its index: the list, and the path inside one of its elements.
  std::set<std::pair<std::string, std::string>> roles;
  const auto role = [](const std::string &name) {
    const std::string list = enclosingList(name);
    return std::pair(list, llvm::StringRef(name).substr(list.size() + 1).split('.').second.str());
  };
  for (const std::string &name : names)
    if (!enclosingList(name).empty())
      roles.insert(role(name));
  for (const Finding &finding : report.findings)
    if (wantsFix(report, finding) && remedyOf(finding.rule) == Remedy::freeze &&
        llvm::all_of(finding.parameters,
                     [&](const auto &p) { return roles.contains(role(p.name)); }))
      names.merge(parametersOf(finding));
  return names;
}

Proposal restorePath(Remedy remedy) {
  const std::string how = remedy == Remedy::remove_cut   ? "remove what cuts their gradient"
                          : remedy == Remedy::use_output ? "add their output to the loss"
                                                         : "use them on the way to the loss";
  return {{.name = "restore-path",
           .title = "if they are meant to train, " + how,
           .effect = "they start to train, which no flag achieves"}};
}

bool inPlainContainer(const Graph &graph, const Names &names) {
  return llvm::any_of(graph.parameters, [&](const Parameter &parameter) {
    return parameter.owner == Parameter::Owner::plain_container && names.contains(parameter.name) &&
           llvm::StringRef(parameter.name).contains('[');
  });
}

std::vector<Proposal> ifEditable(const Proposal &proposal) {
  return proposal.ways.empty() ? std::vector<Proposal>() : std::vector{proposal};
}

std::vector<Proposal> proposeEdits(const Subject &subject, const Finding &finding, Remedy remedy) {
  const Names names = parametersOf(finding);
  switch (remedy) {
  case Remedy::freeze:
  case Remedy::remove_cut:
  case Remedy::use_output:
  case Remedy::restore_path: {
    std::vector proposals{freezeUnused(subject, finding), restorePath(remedy)};
    if (finding.severity == Finding::Severity::error)
      proposals.push_back(touch(subject, names, false));
    return proposals;
  }
  case Remedy::freeze_earlier:
    if (subject.changes(ParameterChange::Kind::thaw, names).empty())
      return {freezeEarlier(subject, finding)};
    break;
  case Remedy::register_parameter:
    if (inPlainContainer(subject.graph, names))
      return {registerContainer(subject, finding)};
    return ifEditable(changeBeforeWrap(subject, finding));
  case Remedy::call_wrapper:
    if (finding.cause == Cause::bypassed_wrapper)
      return ifEditable(callWrapper(subject, finding));
    break;
  case Remedy::reduce_unused:
    return reduceUnusedShards(subject, finding);
  case Remedy::divide_data:
    return ifEditable(addSampler(subject, finding));
  case Remedy::divide_once:
    return ifEditable(divideOnce(subject, finding));
  case Remedy::set_epoch:
    return ifEditable(callSetEpoch(subject, finding));
  case Remedy::gather_with_gradient:
    return ifEditable(gatherWithGradient(subject, finding));
  case Remedy::count_globally:
    return ifEditable(countAcrossDevices(subject));
  case Remedy::flags:
  case Remedy::drop_flag:
  case Remedy::feed_checkpoint:
  case Remedy::tolerate:
    break;
  }
  return {};
}

} // namespace

void Proposal::addWay(Splices way) {
  if (!way.empty() && !llvm::is_contained(ways, way))
    ways.push_back(std::move(way));
}

std::vector<Proposal> proposeFixes(const Subject &subject, const Finding &finding) {
  std::vector<Proposal> proposals;
  std::set<Setting> proposed;
  const auto add_flag = [&](Setting setting) {
    if (!usesDdp(subject.graph) || !proposed.insert(setting).second)
      return;
    if (auto proposal = switchSetting(subject, finding, setting))
      proposals.push_back(std::move(*proposal));
  };
  const Names names = parametersOf(finding);
  const Names varying = sometimesUsed(subject.report);
  const bool fails = finding.severity == Finding::Severity::error;
  const Remedy remedy = remedyOf(finding.rule);

  if (finding.cause == Cause::reentrant_checkpoint) {
    proposals.push_back(nonReentrant(subject, finding));
    if (remedy == Remedy::feed_checkpoint)
      proposals.push_back(freezeUnused(subject, finding));
  } else if (remedy == Remedy::tolerate ||
             (remedy == Remedy::freeze && !names.empty() && varying.contains(*names.begin()))) {
    add_flag(Setting::find_unused_parameters);
    proposals.push_back(touch(subject, varying, true));
  } else {
    proposals = proposeEdits(subject, finding, remedy);
  }

  if (fails || remedy == Remedy::drop_flag)
    add_flag(Setting::plain);
  if (fails)
    add_flag(Setting::find_unused_parameters);
  // static_graph needs every step to use the same parameters. So it is not offered if the use of
  // some varies by step, even though the explored steps passed. Nor is it for an archive in which a
  // value is computed and cut off: after a few steps, TorchScript's optimiser gives it a gradient.
  const bool may_be_optimised =
      subject.graph.front_end == Graph::FrontEnd::torchscript && remedy != Remedy::freeze;
  if (fails && !may_be_optimised && llvm::none_of(subject.graph.steps, [&](const Step &step) {
        return !varying.empty() && llvm::any_of(step.choices, [](const Choice &choice) {
          return choice.by_step && choice.source != Choice::Source::exchange;
        });
      }))
    add_flag(Setting::static_graph);
  return proposals;
}

} // namespace ddplint
