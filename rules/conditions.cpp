#include "rules/conditions.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace ddplint {
namespace {

constexpr int kFar = 1'000'000;

/// How many lines `to` lies below `from` in the same function, or kFar.
int linesBelow(const Frame *from, const Frame *to, int last_line = 0) {
  if (from == nullptr || to == nullptr || from->file != to->file || to->line < from->line)
    return kFar;
  const bool inside = last_line > 0 ? to->line <= last_line : from->function == to->function;
  return inside ? to->line - from->line : kFar;
}

int linesAbove(const Graph &graph, const Frame *site, Id stack, int last_line = 0) {
  int nearest = kFar;
  if (stack != kNone)
    for (const Id frame : graph.stacks[stack])
      nearest = std::min(nearest, linesBelow(site, &graph.frames[frame], last_line));
  return nearest;
}

/// How two groups of steps compare in how often a test went one way.
struct Contrast {
  std::array<bool, 2> reached{};
  bool differs = false;
  bool separates = true; ///< No count occurs in both.
  bool opposes = false;  ///< One side always goes this way, and the other never.
};

Contrast contrastOf(const std::map<int, StepSet> &counts, const StepGroups &groups) {
  Contrast contrast;
  std::array<bool, 2> ever{};
  for (const auto &[count, steps] : counts) {
    const std::array seen = groups.meet(steps);
    contrast.differs |= seen[0] != seen[1];
    contrast.separates &= !(seen[0] && seen[1]);
    for (std::size_t side = 0; side < seen.size(); ++side) {
      contrast.reached[side] |= seen[side];
      ever[side] |= seen[side] && count != 0;
    }
  }
  contrast.opposes =
      contrast.reached[0] && contrast.reached[1] && contrast.separates && !(ever[0] && ever[1]);
  return contrast;
}

/// How well a test explains the groups; 0 if not at all.
int scoreOf(const Graph &graph, const Variation::Test &test, const StepGroups &groups,
            bool controls) {
  const Contrast taken = contrastOf(test.taken, groups);
  const Contrast not_taken = contrastOf(test.not_taken, groups);
  const bool differs = taken.differs || not_taken.differs;
  // Where the steps do not differ at all, the branch went both ways within one step.
  if (!(taken.reached[0] || taken.reached[1]) || (!differs && !controls))
    return 0;
  // A test that only one side reaches is a consequence, not the cause.
  const bool reached_by_both = taken.reached[0] && taken.reached[1];
  const bool separates = taken.separates || not_taken.separates;
  const bool opposes = taken.opposes || not_taken.opposes;
  const bool varies = groups.meetsAny(test.line_varies);
  // A library that fills a cache makes the first step differ, whichever group that is in.
  if (graph.files[test.site->file].library && !controls && !varies &&
      !(reached_by_both && separates))
    return 0;
  return 1 + (reached_by_both ? 8 : 0) + (differs ? 4 : 0) + (controls ? 3 : 0) +
         (separates ? 4 : 0) + (controls && opposes ? 4 : 0) + (varies ? 4 : 0);
}

Id findBranch(const Graph &graph, const Variation &variation, const StepGroups &groups, Id near) {
  Id best = kNone;
  std::pair<int, int> best_rank{0, 0};
  for (const Variation::Test &test : variation.tests) {
    const int distance = linesAbove(graph, test.site, near, test.last_line);
    if (const std::pair rank{scoreOf(graph, test, groups, distance != kFar), -distance};
        rank > best_rank) {
      best_rank = rank;
      best = test.stack;
    }
  }
  return best;
}

/// Whether a source has an outcome that only the first group sees, and one that only the second.
std::array<bool, 2> ownOutcomes(const Variation::Source &source, const StepGroups &groups) {
  std::array<bool, 2> own{};
  for (const StepSet &steps : llvm::make_second_range(source.outcomes))
    if (const std::array seen = groups.meet(steps); seen[0] != seen[1])
      own[seen[0] ? 0 : 1] = true;
  return own;
}

const Choice *firstChoice(const Variation::Source &source, const StepGroups &groups) {
  for (const std::size_t side : {0, 1})
    for (const auto &[step, choice] : source.choices)
      if (groups.has(side, step))
        return choice;
  return nullptr;
}

/// The varying value nearest above the branch; failing that, one that the groups disagree on.
const Choice *findCause(const Graph &graph, const Variation &variation, const StepGroups &groups,
                        Id target) {
  const Variation::Source *best = nullptr;
  std::pair<int, bool> best_rank{kFar + 1, true};
  for (const Variation::Source &source : variation.sources) {
    const int distance = linesAbove(graph, source.site, target);
    const auto occurs = [&](const auto &outcome) { return groups.meetsAny(outcome.second); };
    if (source.site == nullptr || distance > best_rank.first ||
        llvm::none_of(source.outcomes, occurs))
      continue;
    if (const std::pair rank{distance, ownOutcomes(source, groups) == std::array{false, false}};
        rank < best_rank) {
      best_rank = rank;
      best = &source;
    }
  }
  return best != nullptr ? firstChoice(*best, groups) : nullptr;
}

/// The test that reads a draw in its function, which may be a generator and so on no use's stack.
Id branchBelow(const Graph &graph, llvm::ArrayRef<Id> steps, Id draw) {
  std::tuple<bool, int, Id> best{true, kFar, kNone};
  for (const Id step : steps)
    for (const Branch &branch : graph.steps[step].branches) {
      const auto is_on_its_line = [&](const Choice &choice) {
        return linesBelow(siteOf(graph, choice.site), siteOf(graph, branch.site)) == 0;
      };
      if (const int lines = linesAbove(graph, siteOf(graph, draw), branch.site); lines != kFar)
        best = std::min(
            best, {llvm::none_of(graph.steps[step].choices, is_on_its_line), lines, branch.site});
    }
  return std::get<2>(best);
}

struct Odds {
  const Choice *draw = nullptr;
  double probability = 0; ///< Of the outcomes that lead into the first group.
};

/// Set if some of a draw's outcomes always lead into the first group, and the others never.
std::optional<Odds> oddsOf(const Variation::Source &source, const StepGroups &groups) {
  struct Outcome {
    const Choice *choice = nullptr;
    std::array<bool, 2> seen{};
  };
  if (ownOutcomes(source, groups) != std::array{true, true})
    return std::nullopt;
  std::map<std::string_view, Outcome> outcomes;
  for (const std::size_t side : {0, 1})
    for (const auto &[step, choice] : source.choices)
      if (choice->probability >= 0 && groups.has(side, step)) {
        Outcome &outcome = outcomes[choice->outcome];
        outcome.choice = choice;
        outcome.seen[side] = true;
      }
  std::array<double, 2> odds{};
  for (const Outcome &outcome : llvm::make_second_range(outcomes)) {
    // A range is split when a steered draw meets a further threshold.
    const auto splits = [&](const auto &other) {
      const Choice &part = *other.second.choice;
      return part.probability < outcome.choice->probability &&
             part.low_quantile < part.high_quantile &&
             part.low_quantile >= outcome.choice->low_quantile &&
             part.high_quantile <= outcome.choice->high_quantile;
    };
    if (outcome.seen[0] != outcome.seen[1] && llvm::none_of(outcomes, splits))
      odds[outcome.seen[0] ? 0 : 1] += outcome.choice->probability;
  }
  constexpr double kSlack = 1e-3;
  if (odds[0] > 0 && odds[1] > 0 && std::abs(odds[0] + odds[1] - 1) < kSlack)
    return Odds{outcomes.begin()->second.choice, odds[0]};
  return std::nullopt;
}

void findOdds(const Graph &graph, const Variation &variation, const StepGroups &groups,
              llvm::ArrayRef<Id> these, Condition &condition) {
  const auto distanceOf = [&](Id site) {
    return linesAbove(graph, siteOf(graph, site), condition.branch);
  };
  // Another draw can look just as guilty: by chance, or in steps that steer every draw at once.
  const Choice *test = condition.cause;
  const int test_distance =
      test != nullptr && test->source == Choice::Source::chance ? distanceOf(test->site) : kFar;
  const bool names_draws = test_distance == 0 && !test->draws.empty();
  const auto isSuspect = [&](const Variation::Source &source) {
    const auto isIts = [&](Id draw) { return siteOf(graph, draw) == source.site; };
    return names_draws ? llvm::any_of(test->draws, isIts)
                       : test_distance == kFar || distanceOf(source.stack) != kFar;
  };
  int nearest = kFar + 1;
  for (const Variation::Source &source : variation.sources)
    if (const int distance = distanceOf(source.stack); distance < nearest && isSuspect(source))
      if (const std::optional<Odds> odds = oddsOf(source, groups)) {
        nearest = distance;
        condition.cause = odds->draw;
        condition.probability = odds->probability;
      }
  if (nearest == kFar && !names_draws)
    if (const Id below = branchBelow(graph, these, condition.cause->site); below != kNone)
      condition.branch = below;
}

std::string describeOdds(double probability) {
  const auto oneIn = [](double p) { return std::to_string(std::llround(1 / p)); };
  constexpr double kRare = 0.27; // Below this, "1 in N" is accurate to a few points.
  if (probability < kRare || std::abs(1 / probability - std::round(1 / probability)) < 0.05)
    return "about 1 step in " + oneIn(probability);
  if (1 - probability < kRare)
    return "all but about 1 step in " + oneIn(1 - probability);
  return "about " + std::to_string(std::lround(probability * 10)) + " steps in 10";
}

} // namespace

const Condition &ConditionFinder::find(const std::vector<Id> &these, const std::vector<Id> &others,
                                       Id near) {
  const auto [entry, added] = found_.try_emplace({near, these, others});
  Condition &condition = entry->second;
  if (!added)
    return condition;
  const Variation &variation = variation_ ? *variation_ : variation_.emplace(graph_);
  const StepGroups groups(graph_, these, others);
  condition.branch = findBranch(graph_, variation, groups, near);
  condition.cause =
      findCause(graph_, variation, groups, condition.branch != kNone ? condition.branch : near);
  findOdds(graph_, variation, groups, these, condition);
  if (condition.branch == kNone && condition.cause != nullptr)
    condition.branch = condition.cause->site;
  return condition;
}

std::string describe(const Condition &condition) {
  if (condition.cause == nullptr)
    return "this does not always go the same way";
  static constexpr std::array kSources{"how the model is called", "the rank", "the step",
                                       "a random draw",           "the data", "the other ranks"};
  std::string text = std::string("this depends on ") +
                     kSources.at(static_cast<std::size_t>(condition.cause->source));
  if (condition.probability > 0)
    text += ": " + describeOdds(condition.probability);
  return text;
}

std::vector<Pointer> sourceNotes(const Graph &graph, const Condition &condition) {
  if (condition.cause == nullptr)
    return {};
  const Frame *source = siteOf(graph, condition.cause->site);
  const Frame *branch = siteOf(graph, condition.branch);
  if (source == nullptr || (branch && branch->file == source->file && branch->line == source->line))
    return {};
  return {{condition.cause->site, "the value that varies comes from here"}};
}

} // namespace ddplint
