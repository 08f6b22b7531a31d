#include "rules/conditions.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <set>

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
  bool happens = false;  ///< Some step goes this way.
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
  contrast.happens = ever[0] || ever[1];
  contrast.opposes =
      contrast.reached[0] && contrast.reached[1] && contrast.separates && !(ever[0] && ever[1]);
  return contrast;
}

/// What speaks for a test as the one that parts two groups of steps, with the strongest sign first.
struct Signs {
  bool is_reached_by_both = false; ///< A test that only one side reaches is a consequence.
  bool differs = false;            ///< Otherwise it went both ways within one step.
  bool separates = false;          ///< How it went tells which group a step is in.
  bool goes_both_ways = false;     ///< Otherwise one side only comes to it more often.
  bool governs = false;            ///< A place is inside it, or in a function that it leaves.
  bool governs_as_test = false;    ///< A loop's rounds may only follow from a test inside it.
  bool holds_an_event = false;     ///< A forward, a backward or a collective is inside it.
  bool decides_the_place = false;  ///< It is above the place, and only one side enters it.
  bool reads_what_varies = false;  ///< A draw, the data, the rank or the step is read on its line.
  bool is_above_the_place = false;
  int nearness = 0;

  auto operator<=>(const Signs &) const = default;
};

struct Places {
  Id near = kNone;
  Id also_near = kNone;
  std::set<Id> of_events;
};

std::set<Id> stacksOfEvents(const Graph &graph, const std::vector<Id> &these,
                            const std::vector<Id> &others) {
  std::set<Id> stacks;
  for (const std::vector<Id> *steps : {&these, &others})
    for (const Id step : llvm::ArrayRef<Id>(*steps).take_front())
      for (const Event &event : graph.executions[graph.steps[step].execution].events)
        std::visit(
            [&](const auto &each) {
              if constexpr (requires { each.stack; })
                stacks.insert(each.stack);
            },
            event);
  return stacks;
}

bool holds(const Graph &graph, const Variation::Test &test, Id stack) {
  return test.branch->end_line > 0 &&
         linesAbove(graph, test.site, stack, test.branch->end_line) != kFar;
}

bool governs(const Graph &graph, const Variation &variation, const Variation::Test &test,
             Id stack) {
  if (test.branch->kind != Branch::Kind::exit)
    return test.branch->kind == Branch::Kind::raise || holds(graph, test, stack);
  const auto is_loop_around_both = [&](const Variation::Test &loop) {
    return loop.branch->kind == Branch::Kind::loop && holds(graph, loop, test.stack) &&
           holds(graph, loop, stack);
  };
  return linesAbove(graph, test.site, stack, test.branch->last_line) != kFar ||
         llvm::any_of(variation.tests, is_loop_around_both);
}

/// Empty if the test explains nothing.
std::optional<Signs> signsOf(const Graph &graph, const Variation &variation,
                             const Variation::Test &test, const StepGroups &groups,
                             const Places &places) {
  const Contrast taken = contrastOf(test.taken, groups);
  const Contrast not_taken = contrastOf(test.not_taken, groups);
  const int distance = linesAbove(graph, test.site, places.near, test.branch->last_line);
  const bool is_loop = test.branch->kind == Branch::Kind::loop;
  const bool is_governing = governs(graph, variation, test, places.near) ||
                            governs(graph, variation, test, places.also_near);
  const auto is_inside = [&](Id stack) { return holds(graph, test, stack); };
  const Signs signs{.is_reached_by_both = taken.reached[0] && taken.reached[1],
                    .differs = taken.differs || not_taken.differs,
                    .separates = taken.separates || not_taken.separates,
                    .goes_both_ways = is_loop || test.branch->kind == Branch::Kind::raise ||
                                      (taken.happens && not_taken.happens),
                    .governs = is_governing,
                    .governs_as_test = is_governing && !is_loop,
                    .holds_an_event = llvm::any_of(places.of_events, is_inside),
                    .decides_the_place = distance != kFar && (taken.opposes || not_taken.opposes),
                    .reads_what_varies = groups.meetsAny(test.line_varies),
                    .is_above_the_place = distance != kFar,
                    .nearness = -distance};
  if (!(taken.reached[0] || taken.reached[1]) || !(signs.differs || signs.is_above_the_place))
    return std::nullopt;
  // A library that fills a cache makes the first step differ, whichever group that is in.
  if (graph.files[test.site->file].library && !signs.is_above_the_place &&
      !signs.reads_what_varies && !(signs.is_reached_by_both && signs.separates))
    return std::nullopt;
  return signs;
}

Condition findBranch(const Graph &graph, const Variation &variation, const StepGroups &groups,
                     const Places &places) {
  Condition best;
  std::optional<Signs> strongest;
  std::optional<Signs> strongest_own;
  for (const Variation::Test &test : variation.tests) {
    const std::optional<Signs> signs = signsOf(graph, variation, test, groups, places);
    if (signs > strongest) {
      strongest = signs;
      best.branch = test.stack;
      best.kind = test.branch->kind;
    }
    if (signs && signs > strongest_own && signs->is_reached_by_both && signs->differs &&
        !graph.files[test.site->file].library) {
      strongest_own = signs;
      best.own_branch = test.stack;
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

bool isTest(const Variation::Source &source) {
  return source.outcomes.contains("true") || source.outcomes.contains("false");
}

/// Whether no step gets into that group, and only that one, before the source is steered.
bool beginsWithSteer(const Graph &graph, const Variation::Source &source, const StepGroups &groups,
                     std::size_t side) {
  std::optional<std::pair<std::int64_t, bool>> first;
  for (const auto &[step, choice] : source.choices)
    if (groups.has(side, step) && !groups.has(1 - side, step)) {
      const std::pair<std::int64_t, bool> here{graph.steps[step].number,
                                               choice->evidence == Choice::Evidence::steered};
      first = std::min(first.value_or(here), here);
    }
  return first && first->second;
}

/// A clock that only one side had steered or a loop whose length differs by rank, or else the
/// varying value nearest above the branch. One from elsewhere counts only if the groups disagree on
/// it.
const Choice *findCause(const Graph &graph, const Variation &variation, const StepGroups &groups,
                        Id target) {
  const Choice *best = nullptr;
  std::tuple<bool, int, bool> best_rank{true, kFar, true};
  // A trial that steers every draw also steers a clock that only times the steps.
  const bool tests_data = llvm::any_of(variation.sources, [&](const Variation::Source &source) {
    const Choice *choice = source.site != nullptr ? firstChoice(source, groups) : nullptr;
    return choice != nullptr && choice->source == Choice::Source::data &&
           linesAbove(graph, source.site, target) == 0;
  });
  for (const Variation::Source &source : variation.sources) {
    const Choice *choice = source.site != nullptr ? firstChoice(source, groups) : nullptr;
    if (choice == nullptr)
      continue;
    const bool differs = ownOutcomes(source, groups) != std::array{false, false};
    const bool is_clock = choice->source == Choice::Source::clock;
    const bool is_loop_length = isLoopLength(*choice) && differs;
    const bool is_steered =
        beginsWithSteer(graph, source, groups, 0) || beginsWithSteer(graph, source, groups, 1);
    const int distance = linesAbove(graph, source.site, target);
    // Every loop reads its counter, and many a line tests the rank, so being above the test says
    // nothing.
    const bool is_everywhere = choice->source == Choice::Source::step ||
                               (choice->source == Choice::Source::rank && isTest(source));
    if ((is_clock && (!is_steered || tests_data)) || (is_everywhere && !differs && distance > 0))
      continue;
    if (const std::tuple rank{!is_clock && !is_loop_length, distance, !differs}; rank < best_rank) {
      best_rank = rank;
      best = choice;
    }
  }
  return best;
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
        condition.compared_at = test_distance == kFar ? kNone : test->site;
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
                                       Id near, Id also_near) {
  const auto [entry, added] = found_.try_emplace({near, also_near, these, others});
  Condition &condition = entry->second;
  if (!added)
    return condition;
  const Variation &variation = variation_ ? *variation_ : variation_.emplace(graph_);
  const StepGroups groups(graph_, these, others);
  condition = findBranch(graph_, variation, groups,
                         {near, also_near, stacksOfEvents(graph_, these, others)});
  condition.cause =
      findCause(graph_, variation, groups, condition.branch != kNone ? condition.branch : near);
  findOdds(graph_, variation, groups, these, condition);
  if (condition.branch == kNone && condition.cause != nullptr)
    condition.branch = condition.cause->site;
  return condition;
}

bool isLoopLength(const Choice &choice) {
  return choice.source == Choice::Source::rank && choice.evidence == Choice::Evidence::proven;
}

std::string describe(const Condition &condition) {
  if (condition.cause == nullptr)
    return "this does not always go the same way";
  static constexpr std::array kSources{
      "how the model is called", "the rank",       "the step", "a random draw", "the data",
      "each rank's own clock",   "the other ranks"};
  std::string text = std::string("this depends on ") +
                     kSources.at(static_cast<std::size_t>(condition.cause->source));
  if (condition.probability > 0)
    text += ": " + describeOdds(condition.probability);
  return text;
}

std::vector<Pointer> sourceNotes(const Graph &graph, const Condition &condition) {
  if (condition.cause == nullptr)
    return {};
  std::vector<Pointer> notes;
  std::vector<Id> shown{condition.branch};
  const auto add = [&](Id stack, const char *text) {
    const Frame *site = siteOf(graph, stack);
    const auto is_its_line = [&](Id other) { return linesBelow(siteOf(graph, other), site) == 0; };
    if (site != nullptr && llvm::none_of(shown, is_its_line))
      notes.push_back({stack, text});
    shown.push_back(stack);
  };
  add(condition.cause->site, "the value that varies comes from here");
  add(condition.compared_at, "it is compared here");
  return notes;
}

} // namespace ddplint
