// fixtures/graphs holds the graph of each rule's bad example.
#include "engine/graphs.h"
#include "judge/judge.h"
#include "report/formats.h"
#include "report/names.h"
#include "rules/rule.h"

#include <gtest/gtest.h>

#include <map>
#include <sstream>

namespace ddplint {
namespace {

struct Expected {
  std::string line; ///< Part of the line that the finding points at.
  std::size_t parameters;
  Setting setting = Setting::plain;
};

TEST(Rules, EachPointsAtItsCause) {
  const std::map<std::string, Expected> expected{
      {"checkpoint-reuse", {"checkpoint(", 2}},
      {"checkpoint-without-grad-input", {"checkpoint(", 2}},
      {"conditional-parameter", {"if torch.rand", 2}},
      {"detached-parameter", {".detach()", 2}},
      {"divergent-collective", {"if dist.get_rank()", 0}},
      {"divergent-loss-scale", {"load_state_dict", 0}},
      {"divergent-start", {"teacher = ", 0}},
      {"divergent-update", {"scheduler.step(", 0}},
      {"divergent-write", {"weight.mul_(", 0}},
      {"frozen-after-wrap", {"requires_grad_(False)", 2}},
      {"hidden-output", {"return SimpleNamespace", 4, Setting::static_graph}},
      {"missed-by-unused-search", {"* model.scale", 1, Setting::find_unused_parameters}},
      {"needless-find-unused", {"", 0, Setting::find_unused_parameters}},
      {"overwritten-buffer", {"centre.lerp_(", 0}},
      {"rank-dependent-parameter", {"dist.get_rank() % 2", 4}},
      {"rejected-call", {"ddp.temperature", 0}},
      {"rejected-parameter", {"LazyLinear", 2}},
      {"shard-used-as-whole", {"torch.optim.SGD(", 4}},
      {"skipped-update", {"optimizer.step()", 0}},
      {"static-graph-hazard", {"no_sync", 0, Setting::static_graph}},
      {"unreduced-gradient", {"ddp.module(", 4}},
      {"unsupported-collective", {"dist.all_reduce(", 0}},
      {"unsynced-parameter", {"self.layers = [", 2}},
      {"untrained-parameter", {".detach()", 2, Setting::static_graph}},
      {"unused-output", {"logits, _ =", 2}},
      {"unused-parameter", {"if mask is not None", 1}},
      {"wrong-gpu", {"dist.all_reduce(", 0}}};
  for (const Rule &rule : allRules()) {
    if (rule.harm == Harm::silent) // Those have tests of their own.
      continue;
    SCOPED_TRACE(rule.name);
    const Expected &wanted = expected.at(rule.name);
    const TargetReport report = buildReport("", savedGraph(rule.name), wanted.setting);
    const Finding &first = report.findings.at(0);
    EXPECT_EQ(first.rule, rule.name);
    if (wanted.line.empty()) // The job's wrapper is ddplint's own, and has no line.
      EXPECT_EQ(first.location.place.line, 0);
    else
      EXPECT_NE(first.location.place.text.find(wanted.line), std::string::npos);
    EXPECT_EQ(first.parameters.size(), wanted.parameters);
    EXPECT_EQ(exitCode({report}), first.severity == Severity::advice ? 0 : 1);
  }
}

TEST(Report, AdviceIsShownAndFailsNothing) {
  TargetReport report =
      buildReport("job.py", savedGraph("needless-find-unused"), Setting::find_unused_parameters);
  std::ostringstream out;
  writeConcise(out, {report}, false);
  writeJson(out, {report});
  writeGithub(out, {report});
  writeSarif(out, {report}, {"0", [](std::string_view) { return std::string_view(); }});
  for (const char *text :
       {"advice[needless-find-unused]", R"("advice")", "::notice ", R"("level": "note")"})
    EXPECT_NE(out.str().find(text), std::string::npos) << text;
  EXPECT_EQ(exitCode({report}), 0);
  report.verdicts[static_cast<std::size_t>(report.setting)].limits = {{.message = "gave up"}};
  EXPECT_EQ(exitCode({report}), 2);
}

TEST(Report, ExitCodeFollowsTheJobsOwnSetting) {
  Graph graph = savedGraph("hidden-output");
  EXPECT_EQ(exitCode({buildReport("", graph, Setting::plain)}), 0);
  graph.limits = {{"gave up"}};
  EXPECT_EQ(exitCode({buildReport("", graph, Setting::plain)}), 2);
  EXPECT_EQ(exitCode({TargetReport{.error = "no such file"}}), 2);
}

TEST(Report, SilencingAFailureUncoversWhatWasGivenUp) {
  Graph graph = savedGraph("unused-parameter");
  graph.limits = {{"too many trials"}};
  TargetReport report = buildReport("", graph, Setting::plain);
  EXPECT_EQ(exitCode({report}), 1);
  report.ignored = std::exchange(report.findings, {});
  EXPECT_EQ(exitCode({report}), 2);
  std::ostringstream out;
  writeFull(out, {report}, false);
  EXPECT_NE(out.str().find("too many trials"), std::string::npos);
}

TEST(Report, FullText) {
  std::ostringstream out;
  writeFull(out,
            {buildReport("job.py", savedGraph("checkpoint-without-grad-input"), Setting::plain)},
            false);
  EXPECT_EQ(out.str(), readFile(DDPLINT_FIXTURES "/full_report.txt"));
}

TEST(Report, GroupsNamesAndIndices) {
  const std::vector<ReportedParameter> chosen{
      {"blocks.1.w", 2}, {"blocks.1.b", 3}, {"blocks.2.w", 4}, {"blocks.2.b", 5},
      {"blocks.3.w", 6}, {"blocks.3.b", 7}, {"head.w", 9}};
  std::vector<ReportedParameter> all = chosen;
  all.push_back({"head.b", 10});
  EXPECT_EQ(groupNames(chosen, all), (std::vector<std::string>{"blocks.{1..3}.*", "head.w"}));
  EXPECT_EQ(groupIndices(chosen), "2-7, 9");
}

} // namespace
} // namespace ddplint
