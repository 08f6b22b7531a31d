#include "engine/graphs.h"
#include "fix/compare.h"
#include "fix/parts.h"
#include "fix/proposal.h"
#include "fix/splice.h"
#include "report/build.h"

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

Fix::Applicability bestFixFor(const Graph &graph, Setting setting) {
  const TargetReport report = buildReport("", graph, setting);
  return proposeFixes(Subject(graph, report, nullptr), report.findings.at(0))
      .at(0)
      .fix.applicability;
}

TEST(Proposals, AreNotSafeWhereBranchesAreHidden) {
  for (const auto &[rule, setting] :
       {std::pair("unused-parameter", Setting::plain),
        std::pair("frozen-after-wrap", Setting::plain),
        std::pair("needless-find-unused", Setting::find_unused_parameters)}) {
    SCOPED_TRACE(rule);
    Graph graph = savedGraph(rule);
    graph.caveats = {{"a stand-in was used"}};
    EXPECT_EQ(bestFixFor(graph, setting), Fix::Applicability::safe);
    graph.caveats = {{.message = "eval mode", .hides_branches = true}};
    EXPECT_EQ(bestFixFor(graph, setting), Fix::Applicability::unsafe);
  }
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
