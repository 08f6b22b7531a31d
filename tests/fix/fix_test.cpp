#include "engine/graphs.h"
#include "fix/compare.h"
#include "fix/parts.h"
#include "fix/proposal.h"
#include "fix/splice.h"
#include "judge/judge.h"

#include <gtest/gtest.h>

namespace ddplint {
namespace {

std::vector<std::string> spelled(const Names &wanted, const Names &others) {
  std::vector<std::string> expressions;
  for (const Part &part : cover(wanted, others))
    expressions.push_back(spell("model", part));
  return expressions;
}

TEST(Parts, NamesWholeModulesOnlyWhereNothingElseTrains) {
  EXPECT_EQ(spelled({"a.10.weight", "a.10.bias", "a.2.bias", "b.c.d.weight", "b.c.d.bias"},
                    {"a.2.weight"}),
            (std::vector<std::string>{"model.a[2].bias", "model.a[10]", "model.b.c.d"}));
}

TEST(Parts, LooksUpNamesThatAreNoIdentifiers) {
  EXPECT_EQ(spell("m", {"heads.in", true}), "m.get_submodule(\"heads.in\")");
  EXPECT_EQ(spell("m", {"heads.en-\"de\".bias"}), "m.get_parameter(\"heads.en-\\\"de\\\".bias\")");
}

TEST(Splices, ShareEqualOnesAndRefuseOverlaps) {
  const Source source("f.py", "ab\r\ncd\r\n", R"([{"parent": -1}])");
  Splices splices{{&source, 4, 6, "x"}, {&source, 4, 4, "1"}};
  EXPECT_TRUE(merge(splices, {{&source, 4, 6, "x"}, {&source, 4, 4, "2"}}));
  EXPECT_FALSE(merge(splices, {{&source, 0, 0, "no"}, {&source, 5, 5, "no"}}));
  EXPECT_EQ(applySplices(splices).at("f.py"), "ab\r\n12x\r\n");

  const auto edits = toEdits(splices);
  ASSERT_EQ(edits.size(), 1U);
  EXPECT_EQ(std::tie(edits[0].line, edits[0].column, edits[0].end_line, edits[0].end_column),
            std::tuple(2, 1, 2, 3));
}

std::vector<std::string> fixNames(const Graph &graph, const TargetReport &report) {
  std::vector<std::string> names;
  for (const Proposal &each : proposeFixes(Subject(graph, report, nullptr), report.findings.at(0)))
    names.push_back(each.fix.name);
  return names;
}

TEST(Proposals, FollowTheCauseAndNotTheWording) {
  const Graph graph = savedGraph("checkpoint-reuse");
  TargetReport report = buildReport("", graph, Setting::plain);
  report.findings.at(0).help = "worded in another way";
  EXPECT_EQ(fixNames(graph, report).at(0), "non-reentrant-checkpoint");

  report.findings.at(0).help = "pass use_reentrant=False";
  report.findings.at(0).cause = Cause::other;
  EXPECT_EQ(std::ranges::count(fixNames(graph, report), "non-reentrant-checkpoint"), 0);
}

Finding error(const std::string &rule, const std::string &parameter) {
  return {.rule = rule, .settings = {Setting::plain}, .parameters = {{parameter}}};
}

TargetReport report(std::vector<ReportedParameter> parameters, std::vector<Finding> findings) {
  return {.verdicts = {{.result = findings.empty() ? Result::ok : Result::fails}},
          .parameters = std::move(parameters),
          .findings = std::move(findings)};
}

class Cures : public testing::Test {
protected:
  const ReportedParameter body{"body", 0, Gradient::always};
  const ReportedParameter spare{"spare", 1, Gradient::never};
  const ReportedParameter hidden{"hidden", 2, Gradient::never};
  const Finding unused = error("unused-parameter", "spare");
  const TargetReport before = report({body, spare, hidden}, {unused});
};

TEST_F(Cures, NeedsTheFindingGone) {
  EXPECT_TRUE(cures(unused, before, report({body}, {})));
  EXPECT_FALSE(cures(unused, before, before));
  EXPECT_FALSE(cures(unused, before, report({body, spare}, {error("unused-output", "spare")})));
}

TEST_F(Cures, AllowsAnUncoveredFailureButNoNewOne) {
  EXPECT_TRUE(cures(unused, before, report({body, hidden}, {error("unused-output", "hidden")})));
  EXPECT_FALSE(cures(unused, before, report({body}, {error("checkpoint-reuse", "body")})));
}

TEST_F(Cures, RefusesToFreezeWhatTrained) { EXPECT_FALSE(cures(unused, before, report({}, {}))); }

TEST_F(Cures, RefusesWhatCannotBeAnalysed) {
  EXPECT_FALSE(cures(unused, before, {.error = "SyntaxError"}));
  TargetReport gave_up = report({body}, {});
  gave_up.verdicts[0].result = Result::unknown;
  EXPECT_FALSE(cures(unused, before, gave_up));
}

} // namespace
} // namespace ddplint
