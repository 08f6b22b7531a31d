// The ranks affect each other only through their collectives. So each rank's step is simulated
// once for each reducer state, and a step is paired with one partner of each kind that could tell
// it apart, never with all of them.
#include "reducer/search.h"

#include "reducer/exchanges.h"
#include "reducer/rank.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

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

/// One entry for each rank.
using ByRank = llvm::SmallVector<Id, 2>;

struct Position {
  ByRank job;
  ByRank reducer;
  Id open_calls = 0;
  bool diverged = false;

  bool operator<(const Position &other) const {
    return std::tie(job, reducer, open_calls, diverged) <
           std::tie(other.job, other.reducer, other.open_calls, other.diverged);
  }
};

struct Visit {
  Position position;
  Id parent = kNone;
  ByRank steps;
  std::size_t depth = 0;
};

struct Outcome {
  StepResult result;
  Id reducer = kNone;
  Id behaviour = kNone; ///< Stands for all that the other ranks can notice.
};

struct Option {
  Id step = kNone;
  const Outcome *outcome = nullptr;
};

using Options = llvm::SmallVector<Option, 2>;

class Search {
public:
  Search(const Graph &graph, const Usage &usage, Setting setting, Trust weakest)
      : graph_(graph), setting_(setting), tells_buckets_apart_(canInterleaveBuckets(graph)) {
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
    ByRank initial;
    for (Id rank = 0; rank < std::ssize(graph_.world.ranks); ++rank)
      initial.push_back(intern(initialRankState(graph_, setting_, rank)));
    internOpenCalls(OpenCalls(initial.size()));
    for (const auto &start : graph_.starts)
      enqueue({.position = {ByRank(start.begin(), start.end()), initial}});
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
      if (wrapper.strategy == Strategy::ddp &&
          (wrapper.parameters.empty() || wrapper.differs_by_rank || !failure.culprits.empty()))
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
      outcome.result = runStep(graph_, setting_, *states_[reducer], graph_.executions[execution],
                               tells_buckets_apart_);
      outcome.reducer = outcome.result.error ? kNone : intern(outcome.result.after);
      outcome.result.after = {};
      const std::string behaviour =
          (outcome.result.error ? "raises" : "") + describeForPeers(outcome.result.exchanges);
      outcome.behaviour = behaviours_.try_emplace(behaviour, behaviours_.size()).first->second;
    }
    return outcome;
  }

  bool canMeet(Id first, Id second) const {
    return llvm::all_of(agreed_[first], [&](const auto &choice) {
      const auto other = agreed_[second].find(choice.first);
      return other == agreed_[second].end() || other->second == choice.second;
    });
  }

  Id internOpenCalls(const OpenCalls &open) {
    std::string text;
    for (const std::vector<Exchange> &calls : open)
      text += describeForPeers(calls) + '\f';
    const auto [entry, added] = open_call_ids_.try_emplace(text, open_calls_.size());
    if (added)
      open_calls_.push_back(open);
    return entry->second;
  }

  /// Where the ranks exchanged values as they ran, only the steps of one run belong together.
  std::vector<Options> runsOf(const std::vector<std::vector<Option>> &options) const {
    std::vector<Options> runs;
    for (const Option &first : options.front()) {
      Options run{first};
      for (const std::vector<Option> &others : llvm::drop_begin(options))
        if (const auto partner = llvm::find_if(
                others, [&](const Option &each) { return canMeet(first.step, each.step); });
            partner != others.end())
          run.push_back(*partner);
      if (run.size() == options.size())
        runs.push_back(run);
    }
    return runs;
  }

  /// Pairs each step of two ranks with one partner of each kind that could tell it apart.
  std::vector<Options> pairsOf(const std::vector<std::vector<Option>> &options,
                               bool in_one_state) const {
    std::array<std::vector<std::size_t>, 2> representatives;
    for (const std::size_t rank : {0, 1}) {
      std::set<std::tuple<Id, Id, Agreed>> kinds;
      for (std::size_t index = 0; index < options[rank].size(); ++index)
        if (const auto &[step, outcome] = options[rank][index];
            kinds.emplace(outcome->behaviour, graph_.steps[step].after, agreed_[step]).second)
          representatives[rank].push_back(index);
    }
    std::set<std::pair<std::size_t, std::size_t>> indices;
    for (std::size_t first = 0; first < options[0].size(); ++first) {
      for (const std::size_t second : representatives[1])
        indices.insert({first, second});
      if (in_one_state)
        indices.insert({first, first});
    }
    for (std::size_t second = 0; second < options[1].size(); ++second)
      for (const std::size_t first : representatives[0])
        indices.insert({first, second});
    std::vector<Options> pairs;
    for (const auto &[first, second] : indices)
      if (canMeet(options[0][first].step, options[1][second].step))
        pairs.push_back({options[0][first], options[1][second]});
    return pairs;
  }

  void expand(Id visit) {
    const Position position = visits_[visit].position;
    std::vector<std::vector<Option>> options(position.job.size());
    for (std::size_t rank = 0; rank < options.size(); ++rank)
      for (const Id step : leaving_[position.job[rank]])
        options[rank].push_back(
            {step, &outcomeOf(position.reducer[rank], graph_.steps[step].execution)});
    std::set<ByRank> futures;
    bool any_failed = false;
    for (Options &run : options.size() == 2 ? pairsOf(options, position.job[0] == position.job[1])
                                            : runsOf(options)) {
      if (tells_buckets_apart_)
        shareBucketOrders(position, run);
      ByRank future;
      for (const Option &option : run)
        future.push_back(option.outcome->reducer);
      if (meet(visit, run))
        futures.insert(future);
      else
        any_failed = true;
    }
    if (!position.diverged)
      result_.avoidable |= futures.size() > 1 || (any_failed && !futures.empty());
  }

  /// The first rank of a wrapper's group broadcasts the order in which its own gradients came.
  void shareBucketOrders(const Position &position, Options &run) {
    for (std::size_t rank = 1; rank < run.size(); ++rank) {
      RankState before = *states_[position.reducer[rank]];
      for (std::size_t wrapper = 0; wrapper < before.size(); ++wrapper)
        if (const std::vector<Id> members = membersOf(graph_, graph_.wrappers[wrapper].group);
            !members.empty() && !before[wrapper].is_absent &&
            run[members.front()].outcome->reducer != kNone)
          before[wrapper].order = (*states_[run[members.front()].outcome->reducer])[wrapper].order;
      run[rank].outcome = &outcomeOf(intern(before), graph_.steps[run[rank].step].execution);
    }
  }

  /// Returns the calls that are left open, or records why the ranks stall and returns kNone.
  Id matchCollectives(const Options &run, const Visit &at) {
    const bool is_last =
        llvm::any_of(run, [&](const Option &each) { return graph_.steps[each.step].closing; });
    std::vector<Id> key{at.position.open_calls, is_last};
    std::vector<llvm::ArrayRef<Exchange>> sequences;
    for (const Option &option : run) {
      key.push_back(option.outcome->behaviour);
      sequences.emplace_back(option.outcome->result.exchanges);
    }
    if (const auto known = matched_.find(key); known != matched_.end())
      return known->second;
    OpenCalls open = open_calls_[at.position.open_calls];
    if (const auto stall = matchExchanges(graph_, sequences, open, is_last)) {
      record(*stall, stall->rank, at);
      return kNone;
    }
    return matched_[key] = internOpenCalls(open);
  }

  /// Returns whether all the ranks get through the step unharmed.
  bool meet(Id parent, const Options &run) {
    Visit next{visits_[parent].position, parent, {}, visits_[parent].depth + 1};
    for (const Option &option : run)
      next.steps.push_back(option.step);
    // A rank that raises also stalls the others, but the error is what the user sees.
    bool raises = false;
    for (int rank = 0; rank < std::ssize(run); ++rank)
      if (const auto &error = run[rank].outcome->result.error) {
        // A step's error is the same whichever partners it has.
        recorded_errors_.insert(&*error).second ? record(*error, rank, next) : markFailed(next);
        raises = true;
      }
    if (raises)
      return false;
    next.position.open_calls = matchCollectives(run, next);
    if (next.position.open_calls == kNone)
      return false;

    bool diverges = false;
    for (int rank = 0; rank < std::ssize(run); ++rank) {
      const StepResult &result = run[rank].outcome->result;
      Failure silent{.kind = Failure::Kind::silent_divergence, .culprits = result.unaveraged};
      for (const Culprit &culprit : result.unaveraged_if_unused)
        if (llvm::none_of(run, [&](const Option &each) {
              return &each != &run[rank] && each.outcome->result.used[culprit.parameter];
            }))
          silent.culprits.push_back(culprit);
      if (!silent.culprits.empty()) {
        record(silent, rank, next);
        diverges = true;
      }
      next.position.job[rank] = graph_.steps[run[rank].step].after;
      next.position.reducer[rank] = run[rank].outcome->reducer;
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
      const auto place = [](const auto &waiting) { return waiting ? waiting->call.stack : kNone; };
      const std::pair<Id, Id> places =
          std::minmax({place(failure.waiting[0]), place(failure.waiting[1])});
      is_new = known_.insert({kind, places.first, places.second}).second;
    }
    if (!is_new)
      return;
    Failure &kept = result_.failures.emplace_back(failure);
    kept.rank = rank;
    for (const Visit *visit = &at; visit->parent != kNone; visit = &visits_[visit->parent])
      kept.witness.emplace_back(visit->steps.begin(), visit->steps.end());
    std::reverse(kept.witness.begin(), kept.witness.end());
  }

  const Graph &graph_;
  Setting setting_;
  bool tells_buckets_apart_;
  std::map<Id, std::vector<Id>> leaving_;
  std::vector<Agreed> agreed_;
  std::map<RankState, Id> state_ids_;
  std::vector<const RankState *> states_;
  std::map<std::pair<Id, Id>, Outcome> outcomes_;
  std::map<std::string, Id> behaviours_, open_call_ids_;
  std::vector<OpenCalls> open_calls_;
  std::map<std::vector<Id>, Id> matched_; ///< What matchCollectives gave for each of its cases.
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
