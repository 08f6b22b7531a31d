// Setting and dropping DDP's flags. The analysis has judged the job under every setting, so such
// a fix counts as checked even where it has no edit to try.
#include "fix/proposal.h"

#include "rules/frameworks.h"

namespace ddplint {
namespace {

Fix describe(Setting from, Setting to) {
  if (to == Setting::plain)
    return {.name = "drop-flag",
            .title = std::string("drop ") + name(from) + "=True",
            .effect = from == Setting::find_unused_parameters
                          ? "saves a walk of the graph and a collective in every step"
                          : "DDP no longer relies on what it saw in the first step",
            .snippet = "DistributedDataParallel(model)"};
  const bool find = to == Setting::find_unused_parameters;
  return {.name = find ? "find-unused-parameters" : "static-graph",
          .title = std::string("pass ") + name(to) + "=True" +
                   (from == Setting::plain ? "" : std::string(" instead of ") + name(from)),
          .effect = find ? "a parameter that no rank uses keeps .grad None, so the optimizer skips "
                           "it; costs a walk of the graph and a collective in every step"
                         : "every later step has to use the parameters exactly as the first did",
          .snippet = std::string("DistributedDataParallel(model, ") + name(to) + "=True)"};
}

/// Rewords `fix` for the framework that builds the wrapper. `spelling` is how that framework asks
/// for the setting `to`, and is empty if that is its default.
void respell(Fix &fix, const Graph &graph, const Wrapper &wrapper, Setting from, Setting to,
             const std::string &spelling) {
  const std::string old = spellSetting(graph, wrapper, from).value_or(name(from));
  fix.title = spelling.empty() ? "drop " + old : "pass " + spelling;
  if (from != Setting::plain && to != Setting::plain)
    fix.title += std::string(" instead of ") + name(from);
  fix.snippet = spelling;
}

Splices editConstructor(const Syntax &call, Setting from, Setting to) {
  const Syntax *old = from == Setting::plain ? nullptr : call.keyword(name(from));
  if (to == Setting::plain)
    return old != nullptr ? Splices{removeKeyword(*old)} : Splices{};
  if (old != nullptr && call.keyword(name(to)) == nullptr)
    return {replace(*old, name(to) + std::string("=True"))};
  const Syntax *given = call.keyword(name(to));
  if (given != nullptr && given->child("value")->name == "True")
    return {};
  Splices splices{setKeyword(call, name(to), "True")};
  if (old != nullptr)
    splices.push_back(removeKeyword(*old));
  return splices;
}

} // namespace

std::optional<Proposal> switchSetting(const Subject &subject, const Finding &finding,
                                      Setting setting) {
  const Wrapper &wrapper = *subject.wrappersOf(parametersOf(finding)).front();
  const Setting from = wrapper.follows_setting ? subject.report.setting : wrapper.setting;
  const ReportedVerdict &verdict = subject.report.verdict(setting);
  const std::optional<std::string> spelling = spellSetting(subject.graph, wrapper, setting);
  if (from == setting || !spelling || (wrapper.follows_setting && verdict.result != Result::ok))
    return std::nullopt;

  Proposal proposal{describe(from, setting)};
  proposal.fix.applicability = Fix::Applicability::unsafe;
  if (setting == Setting::plain)
    proposal.doubt = "data or arguments that were not analysed may need the flag";
  if (isBuiltByFramework(wrapper))
    respell(proposal.fix, subject.graph, wrapper, from, setting, *spelling);
  else if (const Syntax *call = subject.constructorCall(wrapper))
    proposal.addWay(editConstructor(*call, from, setting));
  if (!wrapper.follows_setting)
    return proposal.ways.empty() ? std::nullopt : std::optional(proposal);
  proposal.setting = setting;
  proposal.fix.checked = true;
  proposal.fix.leaves_untrained = verdict.untrained > 0;
  return proposal;
}

} // namespace ddplint
