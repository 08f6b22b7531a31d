// Which fixes suit which cause, and in what order.
#include "fix/proposal.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// Whether the finding points at a reentrant checkpoint. Several rules can, and then say so.
bool isAboutCheckpoint(const Finding &finding) {
  return llvm::StringRef(finding.help).contains("use_reentrant");
}

/// The parameters that only some steps use. An expert that no explored step picked is among them,
/// if others of its list are: freezing it would be wrong.
Names sometimesUsed(const TargetReport &report) {
  Names names;
  for (const Finding &finding : report.findings)
    if (wantsFix(report, finding) && remedyOf(finding.rule) == Remedy::tolerate)
      names.merge(parametersOf(finding));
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
    if (llvm::StringRef(finding.help).contains("call the wrapper"))
      return ifEditable(callWrapper(subject, finding));
    break;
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
  const auto add_flag = [&](Setting setting) {
    if (auto proposal = switchSetting(subject, finding, setting))
      proposals.push_back(std::move(*proposal));
  };
  const Names names = parametersOf(finding);
  const Names varying = sometimesUsed(subject.report);
  const bool fails = finding.severity == Finding::Severity::error;
  const Remedy remedy = remedyOf(finding.rule);

  if (isAboutCheckpoint(finding)) {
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
  if (fails && llvm::none_of(proposals, [](const Proposal &proposal) {
        return proposal.fix.name == "find-unused-parameters";
      }))
    add_flag(Setting::find_unused_parameters);
  // Steps that differ make static_graph fail, even if the explored ones happened to agree. So does
  // TorchScript's optimiser, where it later gives a gradient to what is computed and cut off.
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
