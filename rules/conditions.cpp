#include "rules/conditions.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <map>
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

struct Tally {
  int last_line = 0;
  std::array<std::size_t, 2> steps{};
  std::array<std::set<int>, 2> taken, not_taken;

  bool differs() const { return taken[0] != taken[1] || not_taken[0] != not_taken[1]; }
  /// One side always goes this way, and the other never.
  static bool opposed(const std::array<std::set<int>, 2> &counts) {
    const std::set<int> never{0};
    return !counts[0].empty() && !counts[1].empty() && disjoint(counts) &&
           (counts[0] == never || counts[1] == never);
  }
  static bool disjoint(const std::array<std::set<int>, 2> &counts) {
    return llvm::none_of(counts[0], [&](int count) { return counts[1].contains(count); });
  }
};

Id findBranch(const Graph &graph, std::array<llvm::ArrayRef<Id>, 2> groups, Id near) {
  std::map<Id, Tally> tallies;
  std::set<std::pair<Id, int>> varying_lines;
  for (std::size_t side = 0; side < groups.size(); ++side)
    for (const Id step : groups[side]) {
      for (const Branch &branch : graph.steps[step].branches) {
        Tally &tally = tallies[branch.site];
        tally.last_line = branch.last_line;
        ++tally.steps[side];
        tally.taken[side].insert(branch.taken);
        tally.not_taken[side].insert(branch.not_taken);
      }
      for (const Choice &choice : graph.steps[step].choices)
        if (const Frame *site = siteOf(graph, choice.site))
          varying_lines.emplace(site->file, site->line);
    }

  Id best = kNone;
  std::pair<int, int> best_rank{0, 0};
  for (const auto &[stack, tally] : tallies) {
    const Frame *site = siteOf(graph, stack);
    if (site == nullptr)
      continue;
    const int distance = linesAbove(graph, site, near, tally.last_line);
    const bool controls = distance != kFar;
    // Where the steps do not differ at all, the branch went both ways within one step.
    if (!tally.differs() && !controls)
      continue;
    // A test that only one side reaches is a consequence, not the cause.
    const bool reached_by_both = tally.steps[0] > 0 && tally.steps[1] > 0;
    const bool separates = Tally::disjoint(tally.taken) || Tally::disjoint(tally.not_taken);
    const bool opposes = Tally::opposed(tally.taken) || Tally::opposed(tally.not_taken);
    const int score = 1 + (reached_by_both ? 8 : 0) + (tally.differs() ? 4 : 0) +
                      (controls ? 3 : 0) + (separates ? 4 : 0) + (controls && opposes ? 4 : 0) +
                      (varying_lines.contains({site->file, site->line}) ? 4 : 0);
    if (const std::pair rank{score, -distance}; rank > best_rank) {
      best_rank = rank;
      best = stack;
    }
  }
  return best;
}

/// The varying value nearest above the branch; failing that, one that the groups disagree on.
const Choice *findCause(const Graph &graph, std::array<llvm::ArrayRef<Id>, 2> groups, Id target) {
  std::map<Id, std::array<std::set<std::string>, 2>> outcomes;
  std::map<Id, const Choice *> choices;
  for (std::size_t side = 0; side < groups.size(); ++side)
    for (const Id step : groups[side])
      for (const Choice &choice : graph.steps[step].choices)
        if (siteOf(graph, choice.site) != nullptr) {
          outcomes[choice.site][side].insert(choice.outcome);
          choices.try_emplace(choice.site, &choice);
        }
  const Choice *best = nullptr;
  std::pair<int, bool> best_rank{kFar + 1, true};
  for (const auto &[stack, choice] : choices) {
    const std::pair rank{linesAbove(graph, siteOf(graph, stack), target),
                         outcomes[stack][0] == outcomes[stack][1]};
    if (rank < best_rank) {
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

/// Finds a draw some of whose outcomes always lead into the first group, and others never.
void findOdds(const Graph &graph, std::array<llvm::ArrayRef<Id>, 2> groups, Condition &condition) {
  struct Outcome {
    const Choice *choice = nullptr;
    std::array<bool, 2> seen{};
  };
  std::map<Id, std::map<std::string, Outcome>> sites;
  for (std::size_t side = 0; side < groups.size(); ++side)
    for (const Id step : groups[side])
      for (const Choice &choice : graph.steps[step].choices)
        if (choice.probability >= 0) {
          Outcome &outcome = sites[choice.site][choice.outcome];
          outcome.choice = &choice;
          outcome.seen[side] = true;
        }
  const auto feedsBranch = [&](Id site) {
    return linesAbove(graph, siteOf(graph, site), condition.branch) != kFar;
  };
  for (const auto &[site, outcomes] : sites) {
    // Steps that steer every draw at once make a distant one look just as guilty.
    if (condition.cause != nullptr && condition.cause->source == Choice::Source::chance &&
        feedsBranch(condition.cause->site) && !feedsBranch(site))
      continue;
    std::array<double, 2> odds{};
    for (const auto &entry : outcomes) {
      const Outcome &outcome = entry.second;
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
    if (odds[0] > 0 && odds[1] > 0 && std::abs(odds[0] + odds[1] - 1) < kSlack) {
      condition.cause = outcomes.begin()->second.choice;
      condition.probability = odds[0];
      if (const Id below = branchBelow(graph, groups[0], site);
          below != kNone && !feedsBranch(site))
        condition.branch = below;
      return;
    }
  }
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

Condition findCondition(const Graph &graph, llvm::ArrayRef<Id> these, llvm::ArrayRef<Id> others,
                        Id near) {
  Condition condition{.branch = findBranch(graph, {these, others}, near)};
  condition.cause =
      findCause(graph, {these, others}, condition.branch != kNone ? condition.branch : near);
  findOdds(graph, {these, others}, condition);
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
