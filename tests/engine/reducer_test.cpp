#include "reducer/analysis.h"

#include "engine/graphs.h"

#include <gtest/gtest.h>

namespace ddplint {
namespace {

std::string forward(int output, const std::string &more = "") {
  return R"({"type": "forward", "outputs": [{"node": )" + std::to_string(output) + "}]" + more +
         "},";
}
std::string backward(int root, const std::string &more = "") {
  return R"({"type": "run", "roots": [)" + std::to_string(root) + "]" + more + "}";
}
std::string whole() { return forward(7) + backward(7); }
std::string onlyA() { return forward(5) + backward(5); }
constexpr const char *kBarrier = R"({"type": "collective", "operation": "barrier"},)";

/// The first failure under each setting, or the result if there is none.
std::string outcomes(const Graph &graph) {
  std::string text;
  for (const Verdict &verdict : analyse(graph).verdicts)
    text += std::string(text.empty() ? "" : " ") +
            (verdict.failures.empty() ? name(verdict.result) : name(verdict.failures[0].kind));
  return text;
}
std::string outcomes(const std::string &events) { return outcomes(graphOfSteps({events})); }

TEST(Reducer, AllParametersUsed) { EXPECT_EQ(outcomes(whole()), "ok ok ok"); }

TEST(Reducer, NeverUsed) {
  const Graph graph = graphOfSteps({onlyA()});
  EXPECT_EQ(outcomes(graph), "unfinished_reduction ok ok");
  EXPECT_EQ(analyse(graph).verdict(Setting::plain).result, Result::fails);
  EXPECT_EQ(analyse(graph).usage.gradient, (std::vector{Gradient::always, Gradient::never}));
}

TEST(Reducer, UseThatVariesMayFail) {
  const Graph graph = graphOfSteps({whole(), onlyA()});
  const Analysis analysis = analyse(graph);
  EXPECT_EQ(analysis.verdict(Setting::plain).result, Result::may_fail);
  EXPECT_EQ(analysis.verdict(Setting::find_unused_parameters).result, Result::ok);
  EXPECT_EQ(analysis.verdict(Setting::static_graph).result, Result::may_fail);
  EXPECT_EQ(analysis.verdict(Setting::static_graph).failures[0].witness.size(), 2U);
}

TEST(Reducer, UseThatVariesOnlyByRankSuitsStaticGraph) {
  Graph graph = graphOfSteps({whole(), onlyA()});
  graph.steps[1].before = graph.steps[1].after = graph.starts[0][1] = 1;
  EXPECT_EQ(outcomes(graph), "unfinished_reduction ok ok");
}

TEST(Reducer, SinkReachesAnIgnoredOutput) {
  EXPECT_EQ(
      outcomes(R"({"type": "forward", "outputs": [{"node": 5}, {"node": 6}]},)" + backward(5)),
      "unfinished_reduction ok unfinished_reduction");
}

TEST(Reducer, OpaqueOutput) {
  EXPECT_EQ(
      outcomes(
          R"({"type": "forward", "outputs": [{"node": 7, "searched": false, "sunk": false}]},)" +
          backward(7)),
      "ok marked_twice silent_divergence");
}

TEST(Reducer, SecondBackwardStaysLocal) {
  EXPECT_EQ(outcomes(whole() + "," + backward(7)),
            "silent_divergence silent_divergence silent_divergence");
}

TEST(Reducer, StaticGraphCannotStartUnderNoSync) {
  EXPECT_EQ(outcomes(forward(7, R"(, "sync": false)") + backward(7) + "," + whole()),
            "ok ok internal_assert");
}

TEST(Reducer, GradThroughTheSinkEndsRecordingTooSoon) {
  EXPECT_EQ(outcomes(forward(7) + backward(7, R"(, "kind": "grad")") + "," + backward(7)),
            "ok ok silent_divergence");
}

TEST(Reducer, SearchCannotSeeIntoASegment) {
  EXPECT_EQ(outcomes(forward(9) + backward(9, R"(, "inner": [{"segment": 8, "roots": [3]}])")),
            "ok marked_twice ok");
}

TEST(Reducer, ReductionThatEndsInsideASegmentMissesTheRest) {
  EXPECT_EQ(outcomes(forward(9) + backward(9, R"(, "inner": [{"segment": 8, "roots": [4]}])")),
            "silent_divergence marked_twice ok");
}

TEST(Reducer, UnusedSparseParameter) {
  Graph graph = graphOfSteps({onlyA()});
  graph.parameters[1].sparse = true;
  EXPECT_EQ(outcomes(graph), "unfinished_reduction undefined_gradient undefined_gradient");
}

TEST(Reducer, SkippedBackwardHangs) {
  EXPECT_EQ(outcomes(graphOfSteps({whole(), ""})), "hang hang hang");
}

TEST(Reducer, RanksThatAgreeNeverPartWays) {
  Graph graph = graphOfSteps({whole(), kBarrier + whole()});
  EXPECT_EQ(outcomes(graph), "collective_mismatch collective_mismatch collective_mismatch");
  graph.steps[0].choices = {{.outcome = "false", .by_rank = false}};
  graph.steps[1].choices = {{.outcome = "true", .by_rank = false}};
  EXPECT_EQ(outcomes(graph), "ok ok ok");
}

TEST(Reducer, JoinShadowsOnlyDdpsOwnCollectives) {
  const auto joined = [](const std::string &events) {
    return R"({"type": "join"},)" + events + R"(, {"type": "join", "enter": false})";
  };
  EXPECT_EQ(outcomes(graphOfSteps({joined(whole() + "," + whole()),
                                   joined(whole() + "," + whole() + "," + whole())})),
            "ok ok ok");
  EXPECT_EQ(analyse(graphOfSteps({joined(whole()), joined(whole() + "," + kBarrier + whole())}))
                .verdicts[0]
                .result,
            Result::may_fail);
}

TEST(Reducer, PreparedByHand) {
  const auto part = [](const char *name) { return R"(, "part": ")" + std::string(name) + '"'; };
  const auto manual = [&](int loss) {
    return R"({"type": "forward", "sync": false},)" + forward(loss, part("rebuild_buckets")) +
           forward(loss, part("prepare_for_backward")) + backward(loss) +
           R"(, {"type": "forward")" + part("delay_all_reduce") + "}";
  };
  EXPECT_EQ(outcomes(manual(7)), "ok ok ok");
  EXPECT_EQ(outcomes(manual(5)), "unfinished_reduction ok ok");
}

TEST(Reducer, ForcedFailureIsOnlyDoubtful) {
  Graph graph = graphOfSteps({whole(), onlyA()});
  graph.steps[1].choices = {{.evidence = Choice::Evidence::forced}};
  EXPECT_EQ(outcomes(graph), "ok ok ok");
  EXPECT_EQ(analyse(graph).verdicts[0].doubtful.size(), 1U);
}

TEST(Reducer, FailureThatRestsOnInventedValuesIsUnknown) {
  Graph graph = graphOfSteps({whole(), onlyA()});
  graph.steps[0].choices = {{.outcome = "true", .evidence = Choice::Evidence::invented}};
  graph.steps[1].choices = {{.outcome = "false", .evidence = Choice::Evidence::invented}};
  EXPECT_EQ(outcomes(graph), "unknown ok unknown");
}

TEST(Reducer, ALimitHidesOkButNotAFailure) {
  Graph graph = graphOfSteps({onlyA()});
  graph.limits = {{"gave up"}};
  EXPECT_EQ(outcomes(graph), "unfinished_reduction unknown unknown");
}

} // namespace
} // namespace ddplint
