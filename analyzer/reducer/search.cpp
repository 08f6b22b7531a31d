// The ranks affect each other only through their collectives. So each rank's step is simulated
// once for each reducer state, and a step is paired with one partner of each kind that could tell
// it apart, never with all of them.
#include "reducer/search.h"

#include "reducer/exchanges.h"
#include "reducer/rank.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

#include <deque>
#include <map>
#include <set>

namespace ddplint {
namespace {

/// Far more than any job needs: they reach a few hundred.
constexpr std::size_t kMaxPositions = 200'000;
/// After the first failure the search only looks for other causes, so it can stop sooner.
constexpr std::size_t kMaxPositionsAfterFailure = 2'000;
constexpr std::size_t kMaxStepsSimulatedAfterFailure = 20'000;
/// Where static_graph records for ever, its counts grow with each step and states never repeat.
constexpr std::size_t kMaxDepthAfterFailure = 256;

/// The outcomes of the choices that the ranks make alike.
using Agreed = std::map<std::pair<Choice::Source, Id>, std::string>;

struct Position {
  std::array<Id, kRanks> job;
  std::array<Id, kRanks> reducer;
  BucketLead lead = kNone;
  bool diverged = false;
  auto operator<=>(const Position &) const = default;
};

struct Visit {
  Position position;
  Id parent = kNone;
  std::array<Id, kRanks> steps{kNone, kNone};
  std::size_t depth = 0;
};

struct Outcome {
  StepResult result;
  Id reducer = kNone;
  std::string behaviour; ///< All that the peer can notice.
};

struct Option {
  Id step = kNone;
  const Outcome *outcome = nullptr;
};

class Search {
public:
  Search(const Graph &graph, const Usage &usage, Setting setting, Trust weakest)
      : graph_(graph), setting_(setting) {
    for (std::size_t id = 0; id < graph.steps.size(); ++id) {
      const Step &step = graph.steps[id];
      if (usage.trust[id] <= weakest)
        leaving_[step.before].push_back(id);
      auto &agreed = agreed_.emplace_back();
      for (const Choice &choice : step.choices)
        if (!choice.by_rank)
          agreed[{choice.source, choice.site}] += choice.outcome + '\n';
    }
  }

  SearchResult run() {
    if (refuse())
      return std::move(result_);
    const Id initial = intern(initialRankState(graph_, setting_));
    for (const auto &start : graph_.starts)
      enqueue({.position = {start, {initial, initial}}});
    for (std::size_t next = 0; next < visits_.size(); ++next) {
      if (!result_.failures.empty() &&
          (next > kMaxPositionsAfterFailure || outcomes_.size() > kMaxStepsSimulatedAfterFailure ||
           visits_[next].depth > kMaxDepthAfterFailure))
        break;
      if (next > kMaxPositions) {
        result_.gave_up = true;
        break;
      }
      expand(next);
    }
    // One configuration can fail where another does not.
    result_.avoidable |= failed_starts_.size() < graph_.starts.size();
    return std::move(result_);
  }

private:
  bool refuse() {
    for (std::size_t id = 0; id < graph_.wrappers.size(); ++id) {
      const Wrapper &wrapper = graph_.wrappers[id];
      Failure failure{.kind = Failure::Kind::refused, .wrapper = static_cast<Id>(id)};
      for (std::size_t parameter = 0; id == 0 && parameter < graph_.parameters.size(); ++parameter)
        if (graph_.parameters[parameter].lazy)
          failure.culprits.push_back({static_cast<Id>(parameter), Culprit::Why::lazy});
      if (wrapper.parameters.empty() || wrapper.differs_by_rank || !failure.culprits.empty())
        result_.failures.push_back(failure);
    }
    return !result_.failures.empty();
  }

  Id intern(const RankState &state) {
    const auto [entry, added] = state_ids_.try_emplace(state, states_.size());
    if (added)
      states_.push_back(&entry->first);
    return entry->second;
  }

  const Outcome &outcomeOf(Id reducer, Id execution) {
    const auto [entry, added] = outcomes_.try_emplace({reducer, execution});
    Outcome &outcome = entry->second;
    if (added) {
      outcome.result = runStep(graph_, setting_, *states_[reducer], graph_.executions[execution]);
      outcome.reducer = outcome.result.error ? kNone : intern(outcome.result.after);
      outcome.result.after = {};
      outcome.behaviour = outcome.result.error ? "raises" : "";
      for (const Exchange &exchange : outcome.result.exchanges)
        outcome.behaviour += '\n' + exchange.operation + exchange.group + exchange.payload;
    }
    return outcome;
  }

  bool canMeet(Id first, Id second) const {
    return llvm::all_of(agreed_[first], [&](const auto &choice) {
      const auto other = agreed_[second].find(choice.first);
      return other == agreed_[second].end() || other->second == choice.second;
    });
  }

  void expand(Id visit) {
    const Position position = visits_[visit].position;
    std::array<std::vector<Option>, kRanks> options;
    std::array<std::vector<std::size_t>, kRanks> representatives;
    for (int rank = 0; rank < kRanks; ++rank) {
      std::set<std::tuple<std::string, Id, Agreed>> kinds;
      for (const Id step : leaving_[position.job[rank]]) {
        const Outcome &outcome = outcomeOf(position.reducer[rank], graph_.steps[step].execution);
        if (kinds.emplace(outcome.behaviour, graph_.steps[step].after, agreed_[step]).second)
          representatives[rank].push_back(options[rank].size());
        options[rank].push_back({step, &outcome});
      }
    }
    std::set<std::array<std::size_t, kRanks>> pairs;
    for (std::size_t first = 0; first < options[0].size(); ++first) {
      for (const std::size_t second : representatives[1])
        pairs.insert({first, second});
      if (position.job[0] == position.job[1])
        pairs.insert({first, first});
    }
    for (std::size_t second = 0; second < options[1].size(); ++second)
      for (const std::size_t first : representatives[0])
        pairs.insert({first, second});

    std::set<std::array<Id, kRanks>> futures;
    bool any_failed = false;
    for (const auto &[first, second] : pairs) {
      const std::array pair{options[0][first], options[1][second]};
      if (!canMeet(pair[0].step, pair[1].step))
        continue;
      if (meet(visit, pair))
        futures.insert({pair[0].outcome->reducer, pair[1].outcome->reducer});
      else
        any_failed = true;
    }
    if (!position.diverged)
      result_.avoidable |= futures.size() > 1 || (any_failed && !futures.empty());
  }

  /// Returns whether both ranks get through the step unharmed.
  bool meet(Id parent, const std::array<Option, kRanks> &pair) {
    Visit next{
        visits_[parent].position, parent, {pair[0].step, pair[1].step}, visits_[parent].depth + 1};
    const std::array results{&pair[0].outcome->result, &pair[1].outcome->result};
    // A rank that raises also stalls its peer, but the error is what the user sees.
    for (int rank = 0; rank < kRanks; ++rank)
      if (const auto &error = results[rank]->error)
        // A step's error is the same whichever partner it has.
        recorded_errors_.insert(&*error).second ? record(*error, rank, next) : markFailed(next);
    if (results[0]->error || results[1]->error)
      return false;
    if (auto stall =
            compareExchanges({results[0]->exchanges, results[1]->exchanges}, next.position.lead)) {
      record(*stall, stall->rank, next);
      return false;
    }

    bool diverges = false;
    for (int rank = 0; rank < kRanks; ++rank) {
      Failure silent{.kind = Failure::Kind::silent_divergence,
                     .culprits = results[rank]->unaveraged};
      for (const Culprit &culprit : results[rank]->unaveraged_if_unused)
        if (!results[1 - rank]->used[culprit.parameter])
          silent.culprits.push_back(culprit);
      if (!silent.culprits.empty()) {
        record(silent, rank, next);
        diverges = true;
      }
      next.position.job[rank] = graph_.steps[pair[rank].step].after;
      next.position.reducer[rank] = pair[rank].outcome->reducer;
    }
    next.position.diverged |= diverges;
    enqueue(next);
    return !diverges;
  }

  void enqueue(const Visit &visit) {
    if (seen_.insert(visit.position).second)
      visits_.push_back(visit);
  }

  void markFailed(const Visit &at) {
    const Visit *start = &at;
    while (start->parent != kNone)
      start = &visits_[start->parent];
    failed_starts_.insert(start);
  }

  void record(const Failure &failure, int rank, const Visit &at) {
    markFailed(at);
    const auto kind = static_cast<Id>(failure.kind);
    bool is_new = false;
    for (const Culprit &culprit : failure.culprits)
      is_new |= known_.insert({kind, culprit.parameter, static_cast<Id>(culprit.why)}).second;
    if (failure.culprits.empty()) {
      const auto place = [](const auto &waiting) { return waiting ? waiting->stack : kNone; };
      const std::pair<Id, Id> places =
          std::minmax({place(failure.waiting[0]), place(failure.waiting[1])});
      is_new = known_.insert({kind, places.first, places.second}).second;
    }
    if (!is_new)
      return;
    Failure &kept = result_.failures.emplace_back(failure);
    kept.rank = rank;
    for (const Visit *visit = &at; visit->parent != kNone; visit = &visits_[visit->parent])
      kept.witness.push_back(visit->steps);
    std::reverse(kept.witness.begin(), kept.witness.end());
  }

  const Graph &graph_;
  Setting setting_;
  std::map<Id, std::vector<Id>> leaving_;
  std::vector<Agreed> agreed_;
  std::map<RankState, Id> state_ids_;
  std::vector<const RankState *> states_;
  std::map<std::pair<Id, Id>, Outcome> outcomes_;
  std::deque<Visit> visits_;
  std::set<Position> seen_;
  std::set<const Visit *> failed_starts_;
  llvm::DenseSet<const Failure *> recorded_errors_;
  llvm::DenseSet<std::tuple<Id, Id, Id>> known_;
  SearchResult result_;
};

} // namespace

SearchResult searchFailures(const Graph &graph, const Usage &usage, Setting setting,
                            Trust weakest) {
  return Search(graph, usage, setting, weakest).run();
}

} // namespace ddplint
