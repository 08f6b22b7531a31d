// The files in fixtures/torchscript/ir are the reader's output for the jobs of the same names.
#include "torchscript/analysis.h"

#include "support/error.h"

#include <gtest/gtest.h>

#include <fstream>
#include <set>
#include <sstream>

namespace ddplint::torchscript {
namespace {

using Names = std::set<std::string>;

Graph analysed(const std::string &name) {
  std::ostringstream json;
  json << std::ifstream(DDPLINT_FIXTURES "/torchscript/ir/" + name + ".json").rdbuf();
  return analyse(parseProgram(json.str()), {});
}

Names missingIn(const Graph &graph, const Step &step) {
  const Execution &execution = graph.executions[step.execution];
  Names missing;
  for (const Parameter &parameter : graph.parameters)
    missing.insert(parameter.name);
  for (const Id root : std::get<ddplint::Run>(execution.events[1]).roots)
    for (const Id node : execution.nodes[root].next)
      missing.erase(graph.parameters[execution.nodes[node].parameter].name);
  return missing;
}

const std::string &textAt(const Graph &graph, Id stack) {
  return graph.frames[graph.stacks.at(stack).front()].text;
}

TEST(ArchiveAnalysis, DropsEachLayerAloneAndAllTogether) {
  const Graph graph = analysed("layerdrop");
  std::multiset<std::size_t> counts;
  for (const Step &step : graph.steps) {
    const std::size_t dropped = missingIn(graph, step).size() / 2;
    counts.insert(dropped);
    ASSERT_EQ(step.branches.size(), 1U);
    EXPECT_EQ(step.branches.front().not_taken, dropped);
    EXPECT_TRUE(textAt(graph, step.branches.front().site).find("self.drop") != std::string::npos);
  }
  EXPECT_EQ(counts, (std::multiset<std::size_t>{0, 1, 1, 1, 3}));
  const Choice &kept = graph.steps.front().choices.front();
  EXPECT_EQ(kept.source, Choice::Source::chance);
  EXPECT_TRUE(kept.by_rank);
  EXPECT_DOUBLE_EQ(kept.probability, 0.7);
}

TEST(ArchiveAnalysis, ACounterVariesByStepButNotByRank) {
  const Graph graph = analysed("warmup_counter");
  std::set<Names> missing;
  for (const Step &step : graph.steps) {
    missing.insert(missingIn(graph, step));
    ASSERT_FALSE(step.choices.empty());
    for (const Choice &choice : step.choices)
      EXPECT_TRUE(choice.by_step && !choice.by_rank);
  }
  EXPECT_EQ(missing, (std::set<Names>{{}, {"late.bias", "late.weight"}}));
}

TEST(ArchiveAnalysis, AStepThatRestsOnAShapeIsForced) {
  const Graph graph = analysed("guards_that_never_fire");
  ASSERT_EQ(graph.steps.size(), 2U);
  EXPECT_EQ(missingIn(graph, graph.steps[0]), Names{});
  EXPECT_TRUE(graph.steps[0].choices.empty());
  EXPECT_EQ(missingIn(graph, graph.steps[1]), (Names{"out.bias", "out.weight"}));
  EXPECT_EQ(graph.steps[1].choices.at(0).evidence, Choice::Evidence::forced);
}

TEST(ArchiveAnalysis, ACutUnderNoGradShowsItsWith) {
  const Graph graph = analysed("teacher_under_no_grad");
  const Cut &cut = graph.executions.at(0).cuts.at(0);
  EXPECT_EQ(cut.reason, Cut::Reason::no_grad);
  EXPECT_TRUE(textAt(graph, cut.stack).find("self.teacher(x)") != std::string::npos);
  EXPECT_TRUE(textAt(graph, cut.context).find("with torch.no_grad()") != std::string::npos);
}

TEST(ArchiveAnalysis, RefusesWhatTheReaderDidNotWrite) {
  EXPECT_THROW(parseProgram("{\"torch\": "), InputError);
  EXPECT_THROW(parseProgram("{}"), InputError);
}

} // namespace
} // namespace ddplint::torchscript
