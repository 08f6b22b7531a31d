// The rules about data and the update, where no small script reaches: large worlds and long runs.
#include "engine/graphs.h"
#include "judge/judge.h"

#include <gtest/gtest.h>

namespace ddplint {
namespace {

/// A healthy job of `size` ranks, of which two were run.
Graph launchOf(int size) {
  Graph graph = graphOfSteps(
      {R"({"type": "forward", "outputs": [{"node": 7}]}, {"type": "run", "roots": [7]})"});
  graph.world.size = size;
  return graph;
}

/// Each finding's rule, and what it says at its line.
std::string silentFaultsOf(const Graph &graph) {
  std::string text;
  for (const Finding &finding : buildReport("", parseGraph(formatGraph(graph)), {}).findings)
    if (harmOf(finding.rule) == Harm::silent)
      text += finding.rule + ": " + finding.location.message;
  return text;
}

/// Each of two ranks gets `given` of 8,000 samples, and `shared` go to both.
Loader loaderGiving(std::int64_t given, std::int64_t shared = 0) {
  Loader loader{.sampler = Loader::Sampler::distributed,
                .offered = 8000,
                .covered = 2 * given - shared,
                .overlaps = {{.first = 0, .second = 1, .shared = shared}}};
  for (const Id rank : {0, 1})
    loader.shares.push_back({.rank = rank,
                             .dataset_size = 8000,
                             .content = 7,
                             .offered = 8000,
                             .batches = given / 5,
                             .batch_size = 5,
                             .indices = {given, given, true},
                             .fed = {0, 1}});
  return loader;
}

TEST(LostSamples, RanksThatWereNotRunCountAsTheOthers) {
  Graph graph = launchOf(8);
  graph.training.loaders = {loaderGiving(1000)};
  EXPECT_EQ(silentFaultsOf(graph), "");
  graph.training.loaders = {loaderGiving(125)};
  const char *lost = "lost-samples: the 8 ranks together get about 1000 of 8000 samples (13%)";
  EXPECT_EQ(silentFaultsOf(graph), lost);
  for (RankShare &share : graph.training.loaders[0].shares)
    share.indices = {10, 10, false};
  EXPECT_EQ(silentFaultsOf(graph), lost);
}

TEST(LostSamples, ShardsOverlapOnlyWithinOneDataset) {
  Graph graph = launchOf(8);
  graph.training.loaders = {loaderGiving(1000, 125)};
  EXPECT_EQ(silentFaultsOf(graph), "lost-samples: the 8 ranks together get about 5251 of 8000 "
                                   "samples (66%), as their shards overlap");
  graph.training.loaders[0].shares[1].content = 8;
  EXPECT_EQ(silentFaultsOf(graph), "");
}

TEST(DuplicatedSamples, RanksOfDifferentModelsMayShareThem) {
  Graph graph = launchOf(2);
  graph.training.loaders = {loaderGiving(8000, 8000)};
  graph.training.loaders[0].overlaps[0].in_sequence = 8000;
  EXPECT_EQ(silentFaultsOf(graph), "duplicated-samples: ranks 0 and 1 share 8000 of their 8000 "
                                   "samples, in the same order");
  graph.groups = {{.id = "first", .members = {0}}};
  graph.wrappers[0].group = "first";
  EXPECT_EQ(silentFaultsOf(graph), "");
}

TEST(DuplicatedSamples, WithoutALoaderTheBatchesAndTheLossesTell) {
  Graph graph = launchOf(2);
  const std::vector<Backward> same{
      {.inputs = 1, .loss = 4}, {.inputs = 2, .loss = 5}, {.inputs = 3, .loss = 6}};
  graph.training.backwards = {same, same};
  EXPECT_EQ(silentFaultsOf(graph), "duplicated-samples: ranks 0 and 1 pass the same batch, all 3 "
                                   "times that were compared");
  graph.training.backwards[1][2].loss = 7;
  EXPECT_EQ(silentFaultsOf(graph), "");
  graph.training.backwards[1] = same;
  for (Backward &backward : graph.training.backwards[0])
    backward.is_noise = true;
  EXPECT_EQ(silentFaultsOf(graph), "");
}

TEST(RepeatedShuffle, ShortenedEpochsProveNothingOfAnEpochThatWasSet) {
  Graph graph = launchOf(2);
  Loader &loader = graph.training.loaders.emplace_back(loaderGiving(4000));
  loader.shares[1].epochs.assign(2, {.order = {4, 2, 3, 1}, .is_shuffled = true});
  loader.is_shortened = true;
  EXPECT_EQ(silentFaultsOf(graph),
            "repeated-shuffle: rank 1 gets the same batches in all 2 epochs that were compared");
  graph.stacks.emplace_back();
  loader.shares[1].epochs[1].announced_at = 0;
  EXPECT_EQ(silentFaultsOf(graph), "");
}

TEST(MisscaledGather, AdamDividesTheFactorOut) {
  Graph graph = launchOf(8);
  const Gather gather{.route = Gather::Route::own_part, .loss = 2, .is_mean = true};
  graph.training.backwards.assign(2, {{.gathers = {gather}}});
  graph.training.optimizers = {"SGD"};
  EXPECT_EQ(silentFaultsOf(graph), "misscaled-gather: each rank keeps only its own rows' gradient, "
                                   "which DDP then averages");
  graph.training.optimizers = {"AdamW"};
  EXPECT_EQ(silentFaultsOf(graph), "");
}

TEST(UnevenLossWeights, SizesMustDifferMoreThanCounts) {
  const auto dividing = [](Divisor::Kind kind, std::int64_t first, std::int64_t second) {
    Graph graph = launchOf(2);
    for (const std::int64_t value : {first, second})
      graph.training.backwards.emplace_back(
          2, Backward{.divisors = {{kind, value, 1 / static_cast<double>(value)}}});
    return silentFaultsOf(graph);
  };
  EXPECT_EQ(dividing(Divisor::Kind::count, 100, 105), "");
  EXPECT_EQ(dividing(Divisor::Kind::count, 4, 6),
            "uneven-loss-weights: one step divides on rank 0 by 4, and on rank 1 by 6");
  EXPECT_EQ(dividing(Divisor::Kind::size, 4, 6), "");
  EXPECT_EQ(dividing(Divisor::Kind::size, 12, 4),
            "uneven-loss-weights: one step divides on rank 1 by 4, and on rank 0 by 12");
}

TEST(MistimedSchedule, ALongRunIsJudgedByItsFirstSteps) {
  const auto lasting = [](std::int64_t length) {
    Graph graph = launchOf(8);
    graph.training.steps = 1000;
    graph.training.schedules = {{.length = length, .positions = {0, 8, 16}, .last_position = 16}};
    return silentFaultsOf(graph);
  };
  EXPECT_EQ(lasting(8000), "");
  EXPECT_EQ(lasting(3000), "");
  EXPECT_EQ(lasting(1000), "mistimed-schedule: it lasts 1000 steps, and the run takes 8000");
  EXPECT_EQ(lasting(64000), "mistimed-schedule: it lasts 64000 steps, and the run takes 8000");
}

TEST(MistimedSchedule, ItMayCoverOnlyTheFirstPartOfARun) {
  Graph graph = launchOf(2);
  graph.training.steps = 20;
  graph.training.ran_to_end = true;
  graph.training.schedules = {{.length = 20, .positions = {0, 2, 4}, .last_position = 20}};
  EXPECT_EQ(silentFaultsOf(graph), "");
  graph.training.schedules[0].last_position = 40;
  EXPECT_EQ(silentFaultsOf(graph), "mistimed-schedule: it lasts 20 steps, and the run takes 40");
}

} // namespace
} // namespace ddplint
