// Jobs without DDP, which are judged by what their collectives carry.
#include "graph/graph_file.h"
#include "judge/judge.h"

#include <gtest/gtest.h>

namespace ddplint {
namespace {

/// An all-reduce of `size` elements that has these parameters in it, each of 4 elements. A kNone
/// leaves its place without a label, as for zeros.
std::string reduce(int size, const std::vector<Id> &parameters) {
  std::string carries;
  for (std::size_t at = 0; at < parameters.size(); ++at)
    if (parameters[at] != kNone)
      carries += (carries.empty() ? R"({"parameter": )" : R"(,{"parameter": )") +
                 std::to_string(parameters[at]) + R"(, "begin": )" + std::to_string(4 * at) +
                 R"(, "end": )" + std::to_string(4 * at + 4) + "}";
  return R"({"type": "collective", "operation": "all_reduce", "payload": ")" +
         std::to_string(size) + R"(", "carries": [)" + carries + "]}";
}

TargetReport reportOnRanks(const std::string &first, const std::string &second) {
  const Graph graph = parseGraph(R"({"format": "ddplint-graph", "version": 2, "starts": [[0, 1]],
    "parameters": [{"name": "a"}, {"name": "b"}, {"name": "c"}],
    "wrappers": [{"parameters": [0, 1, 2], "strategy": "by_hand"}],
    "steps": [{"execution": 0}, {"execution": 1, "before": 1, "after": 1}],
    "executions": [{"events": [)" +
                                 first + R"(]}, {"events": [)" + second + "]}]}");
  return buildReport("", graph, Setting::plain);
}

std::string culpritsOf(const TargetReport &report) {
  std::string names;
  for (const ReportedParameter &parameter : report.findings.at(0).parameters)
    names += parameter.name;
  return names;
}

TEST(Sharding, ZerosMayMeetAGradient) {
  EXPECT_EQ(exitCode({reportOnRanks(reduce(8, {0, 1}), reduce(8, {kNone, 1}))}), 0);
}

TEST(Sharding, OtherParametersOfOneSizeAreMixedUp) {
  const TargetReport report = reportOnRanks(reduce(8, {0, 1}), reduce(8, {0, 2}));
  EXPECT_EQ(report.ownVerdict().failures, std::vector{Failure::Kind::mixed_parameters});
  EXPECT_EQ(culpritsOf(report), "bc");
}

TEST(Sharding, SoAreTheSameParametersInAnotherOrder) {
  const TargetReport report = reportOnRanks(reduce(12, {0, 1, 2}), reduce(12, {1, 0, 2}));
  EXPECT_EQ(report.ownVerdict().failures, std::vector{Failure::Kind::mixed_parameters});
  EXPECT_EQ(culpritsOf(report), "ab");
}

TEST(Sharding, AStallAfterAMixUpIsBlamedOnTheSkippedParameter) {
  const TargetReport report = reportOnRanks(reduce(4, {0}) + "," + reduce(4, {1}), reduce(4, {1}));
  EXPECT_EQ(report.ownVerdict().failures, std::vector{Failure::Kind::hang});
  EXPECT_EQ(report.findings.at(0).rule, "rank-dependent-parameter");
  EXPECT_EQ(culpritsOf(report), "a");
}

TEST(Sharding, ARankThatSendsNothingChoseNoParameters) {
  EXPECT_EQ(reportOnRanks(reduce(4, {0}), "").findings.at(0).rule, "divergent-collective");
}

} // namespace
} // namespace ddplint
