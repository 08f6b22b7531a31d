#include "graph/graph_file.h"
#include "replicas/partings.h"
#include "support/error.h"

#include <gtest/gtest.h>

#include <map>
#include <sstream>

namespace ddplint {
namespace {

/// One piece on two ranks. Each step has both ranks' values, such as "start:a written:b end:b".
Graph graphOfValues(Piece piece, const std::vector<std::array<std::string, 2>> &steps) {
  using enum Held::Moment;
  const std::map<std::string, Held::Moment> moments{{"start", start},
                                                    {"written", written},
                                                    {"replaced", replaced},
                                                    {"received", received},
                                                    {"updated", updated},
                                                    {"discarded", discarded},
                                                    {"end", end}};
  Graph graph{.wrappers = {{}}, .executions = {{}}, .starts = {{0, 1}}};
  graph.replicas.pieces = {std::move(piece)};
  for (const auto &ranks : steps) {
    Trail &trail = graph.replicas.trails.emplace_back();
    for (const std::string &text : ranks) {
      const auto id = static_cast<Id>(graph.steps.size());
      graph.steps.push_back({.before = id, .after = id + 2, .execution = 0, .number = id / 2 + 1});
      trail.steps.push_back(id);
      std::vector<Held> &values = trail.values.emplace_back();
      std::istringstream words(text);
      for (std::string moment, digest;
           std::getline(words >> std::ws, moment, ':') && words >> digest;)
        values.push_back({.piece = 0, .moment = moments.at(moment), .digest = digest});
    }
  }
  return graph;
}

std::vector<Parting::Cause> causesIn(const Graph &graph) {
  std::vector<Parting::Cause> causes;
  for (const Parting &parting : findPartings(graph))
    causes.push_back(parting.cause);
  return causes;
}

const std::array<std::string, 2> kOneRankWrites{"start:a end:a", "start:a written:b end:b"};

TEST(Partings, TheRankThatWritesIsBlamed) {
  const std::vector<Parting> found = findPartings(graphOfValues({}, {kOneRankWrites}));
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(std::tuple(found[0].cause, found[0].rank), std::tuple(Parting::Cause::write, 1));
}

TEST(Partings, ABroadcastMendsThemAndALoadAfterTrainingDoesNot) {
  Graph graph = graphOfValues({}, {kOneRankWrites, {"start:a received:a", "start:b received:a"}});
  graph.steps[2].closing = true;
  EXPECT_TRUE(causesIn(graph).empty());
  for (std::vector<Held> &values : graph.replicas.trails[1].values)
    values.back().moment = Held::Moment::replaced;
  EXPECT_EQ(causesIn(graph), std::vector{Parting::Cause::write});
}

TEST(Partings, AForcedTestCountsOnlyIfTheRanksCompareDifferentValues) {
  Graph graph = graphOfValues({}, {{"start:a end:a", "start:a updated:b end:b"}});
  graph.steps[0].choices = {{.evidence = Choice::Evidence::forced, .subject = "1"}};
  graph.steps[1].choices = {{.subject = "1"}};
  EXPECT_TRUE(causesIn(graph).empty());
  graph.steps[1].choices[0].subject = "2";
  EXPECT_EQ(causesIn(graph), std::vector{Parting::Cause::skip});
  EXPECT_FALSE(findPartings(graph)[0].is_certain);
}

TEST(Partings, OnlyABufferMayBeFilledAnewInEveryStep) {
  const std::vector<std::array<std::string, 2>> steps{
      {"start:a replaced:b end:b", "start:a replaced:c end:c"},
      {"start:b replaced:d end:d", "start:c replaced:e end:e"}};
  EXPECT_TRUE(causesIn(graphOfValues({.kind = Piece::Kind::buffer}, steps)).empty());
  EXPECT_EQ(causesIn(graphOfValues({}, steps)), std::vector{Parting::Cause::write});
}

TEST(Partings, AnUnequalStartMustLastAndBeOfOneSize) {
  const std::array<std::string, 2> apart{"end:a", "end:b"};
  EXPECT_TRUE(causesIn(graphOfValues({}, {apart})).empty());
  Graph graph = graphOfValues({}, {apart, apart});
  EXPECT_EQ(causesIn(graph), std::vector{Parting::Cause::start});
  graph.replicas.trails[0].values[0][0].size = 3;
  EXPECT_TRUE(causesIn(graph).empty());
}

TEST(Partings, OneOverwriteIsAnInitialization) {
  const Piece buffer{.kind = Piece::Kind::buffer, .is_broadcast = true};
  const std::array<std::string, 2> lost{"received:a", "received:a discarded:b"};
  EXPECT_TRUE(causesIn(graphOfValues(buffer, {lost})).empty());
  EXPECT_EQ(causesIn(graphOfValues(buffer, {lost, lost})), std::vector{Parting::Cause::overwrite});
}

TEST(Partings, ATrailWithTooFewRanksIsRefused) {
  Graph graph = graphOfValues({}, {kOneRankWrites});
  EXPECT_EQ(causesIn(parseGraph(formatGraph(graph))), causesIn(graph));
  graph.replicas.trails[0].values.pop_back();
  EXPECT_THROW(parseGraph(formatGraph(graph)), InputError);
}

} // namespace
} // namespace ddplint
