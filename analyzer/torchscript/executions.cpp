#include "torchscript/executions.h"

#include "torchscript/scenarios.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace ddplint::torchscript {
namespace {

using Parameters = llvm::BitVector;

std::vector<Id> listOf(const Parameters &set) {
  std::vector<Id> list;
  for (const unsigned parameter : set.set_bits())
    list.push_back(static_cast<Id>(parameter));
  return list;
}

/// For each parameter, when gradient from the results that `counts` marks reaches it.
std::vector<Condition> presences(Trace &trace, const std::vector<bool> &counts) {
  Conditions &conditions = trace.conditions;
  std::vector<Condition> reached(trace.nodes.size(), kNever);
  const auto pass = [&](Condition when, const Edges &edges) {
    for (const Edge &edge : edges)
      reached[edge.node] = conditions.either(reached[edge.node], conditions.both(when, edge.when));
  };
  for (const auto &[result, counted] : llvm::zip(trace.results, counts))
    pass(counted ? kAlways : kNever, result.edges);
  for (std::size_t node = trace.nodes.size(); node-- > 0;)
    pass(reached[node], trace.nodes[node].next);
  reached.resize(trace.parameters.size());
  return reached;
}

Choice::Source sourceOf(const Question &question) {
  using enum Choice::Source;
  if (question.configures())
    return configuration;
  if ((question.sources & kData) != 0 || question.assumed())
    return data;
  return (question.sources & kChance) != 0 ? chance : step;
}

class Writer {
public:
  Writer(Trace &trace, const std::vector<bool> &counts, const std::string &buffers,
         Locations &locations, Graph &graph)
      : trace_(trace), conditions_(trace.conditions), counts_(counts), buffers_(buffers),
        locations_(locations), graph_(graph) {}

  void write() {
    std::vector<Condition> goals = presences(trace_, counts_);
    llvm::append_range(goals, presences(trace_, std::vector<bool>(counts_.size(), true)));
    const Scenarios scenarios = pickScenarios(trace_, goals);
    if (scenarios.configurations.empty())
      graph_.limits.push_back(
          {"forward raises on every path in training mode", stack(trace_.returned_at)});
    relevant_ = scenarios.relevant;
    irrelevant_ = Answers(relevant_).flip();
    std::set<std::set<std::pair<Id, bool>>> behaviours;
    for (const Configuration &configuration : scenarios.configurations) {
      const auto state = static_cast<Id>(graph_.starts.size());
      std::set<std::pair<Id, bool>> behaviour;
      const std::vector<Step> steps = stepsOf(configuration, state, behaviour);
      if (!behaviours.insert(behaviour).second)
        continue;
      graph_.starts.push_back({state, state});
      llvm::append_range(graph_.steps, steps);
    }
    dropCommonBranches();
  }

private:
  Id stack(Id place) { return locations_.stackOf(trace_, place); }

  /// Whether it holds for some answers to the questions that no gradient depends on.
  bool canHold(Condition condition, Evaluation &answers) {
    return answers.holds(conditions_.exists(condition, irrelevant_, loosened_));
  }

  /// For each gradient node, the parameters that it reaches.
  std::vector<Parameters> reach(llvm::function_ref<bool(Condition)> holds) const {
    std::vector<Parameters> behind;
    behind.reserve(trace_.nodes.size());
    for (const GradientNode &node : trace_.nodes)
      behind.push_back(node.next.empty() ? node.behind : gather(node.next, behind, holds));
    return behind;
  }

  Parameters gather(const Edges &edges, const std::vector<Parameters> &behind,
                    llvm::function_ref<bool(Condition)> holds) const {
    Parameters found(trace_.parameters.size());
    for (const Edge &edge : edges)
      if (holds(edge.when))
        found |= behind[edge.node];
    return found;
  }

  void addReads(Execution &execution, const Parameters &missing, Evaluation &answers) {
    Parameters read(trace_.parameters.size()), ever(read);
    for (const Trace::Use &use : trace_.uses)
      if (use.property.empty()) {
        ever.set(use.parameter);
        if (read[use.parameter] || !canHold(use.when, answers))
          continue;
        read.set(use.parameter);
        execution.reads.push_back({use.parameter, stack(use.place)});
      }
    // Reading a dtype or a size is worth showing only when it is all that happens to a parameter.
    for (const Trace::Use &use : trace_.uses)
      if (missing[use.parameter] && !ever[use.parameter] &&
          trace_.mentions[use.parameter].guard == kNone && canHold(use.when, answers)) {
        ever.set(use.parameter);
        execution.reads.push_back({use.parameter, stack(use.place)});
        execution.cuts.push_back(
            {Cut::Reason::operation, use.property, {use.parameter}, stack(use.place)});
      }
  }

  void addCuts(Execution &execution, const Parameters &missing, Evaluation &answers) {
    const auto holds = [&](Condition condition) { return canHold(condition, answers); };
    const std::vector<Parameters> behind = reach(holds);
    std::set<std::pair<Id, std::vector<Id>>> seen;
    for (const Trace::Loss &loss : trace_.losses) {
      if (!holds(loss.when))
        continue;
      const Parameters cut = gather(loss.edges, behind, holds);
      if (cut.anyCommon(missing) && seen.emplace(stack(loss.place), listOf(cut)).second)
        execution.cuts.push_back(
            {loss.reason, loss.operation, listOf(cut), stack(loss.place), stack(loss.context)});
    }
  }

  Id executionOf(Evaluation &answers) {
    const auto holds = [&](Condition condition) { return answers.holds(condition); };
    const std::vector<Parameters> behind = reach(holds);
    Execution execution;
    for (std::size_t parameter = 0; parameter < trace_.parameters.size(); ++parameter)
      execution.nodes.push_back({{}, static_cast<Id>(parameter)});
    Forward forward{.buffers = buffers_, .returned_at = stack(trace_.returned_at)};
    Run run;
    Parameters present(trace_.parameters.size());
    Signature signature;
    for (const auto &[result, counted] : llvm::zip(trace_.results, counts_)) {
      const Parameters reached = gather(result.edges, behind, holds);
      if (reached.none())
        continue;
      if (!result.bare)
        execution.nodes.push_back({listOf(reached)});
      const Id node =
          result.bare ? reached.find_first() : static_cast<Id>(execution.nodes.size()) - 1;
      const bool visible = result.hidden_by.empty();
      forward.outputs.push_back({result.path, node, visible, visible, result.hidden_by});
      signature.emplace(result.path, listOf(reached));
      if (counted) {
        run.roots.push_back(node);
        present |= reached;
      }
    }
    const auto [entry, added] = executions_.emplace(signature, graph_.executions.size());
    if (!added)
      return entry->second;

    run.sparse = listOf(Parameters(trace_.sparse).reset(trace_.dense) &= present);
    execution.events = {forward, run};
    const Parameters missing = present.flip();
    addReads(execution, missing, answers);
    if (missing.any() && !trace_.losses.empty())
      addCuts(execution, missing, answers);
    graph_.executions.push_back(std::move(execution));
    return entry->second;
  }

  std::vector<Choice> choicesOf(const Answers &answers, const Answers &baseline) {
    std::vector<Choice> choices;
    for (const unsigned index : relevant_.set_bits()) {
      const Question &question = conditions_.questions[index];
      if (question.assumed() && answers[index] == baseline[index])
        continue;
      const bool yes = conditions_.holds(question.meaning, answers);
      const double chance = question.probability;
      choices.push_back(
          {.source = sourceOf(question),
           .site = stack(question.place),
           .outcome = yes ? question.yes : question.no,
           .by_rank = question.assumed() || (question.sources & (kData | kChance)) != 0,
           .by_step = !question.configures(),
           .evidence = question.assumed() ? Choice::Evidence::forced : Choice::Evidence::proven,
           .probability = yes || chance < 0 ? chance : 1 - chance});
      if (chance >= 0) // A yes is a draw below the threshold.
        (yes ? choices.back().high_quantile : choices.back().low_quantile) = chance;
    }
    return choices;
  }

  std::vector<Branch> branchesOf(Evaluation &answers) {
    if (!forks_) {
      forks_.emplace();
      for (const Trace::Fork &fork : trace_.forks)
        if (conditions_.support(fork.test).anyCommon(relevant_) && stack(fork.place) != kNone)
          forks_->push_back(fork);
    }
    std::vector<Branch> branches;
    llvm::DenseMap<Id, std::size_t> positions;
    for (const Trace::Fork &fork : *forks_) {
      const auto [entry, added] = positions.try_emplace(stack(fork.place), branches.size());
      if (added)
        branches.push_back({entry->first});
      Branch &branch = branches[entry->second];
      if (canHold(fork.reached, answers))
        ++(answers.holds(fork.test) ? branch.taken : branch.not_taken);
    }
    return branches;
  }

  std::vector<Step> stepsOf(const Configuration &configuration, Id state,
                            std::set<std::pair<Id, bool>> &behaviour) {
    std::vector<Step> steps;
    // Steps that the ranks must take together stay apart even if they execute alike.
    std::set<std::pair<Id, std::vector<std::string>>> seen;
    for (const bool doubtful : {false, true})
      for (const Answers &answers : doubtful ? configuration.doubts : configuration.runs) {
        Evaluation evaluation(conditions_, answers);
        Step step{state, state, executionOf(evaluation), 0,
                  choicesOf(answers, configuration.runs.front())};
        std::vector<std::string> shared;
        for (const Choice &choice : step.choices)
          if (!choice.by_rank)
            shared.push_back(choice.outcome);
        if (!seen.emplace(step.execution, shared).second)
          continue;
        behaviour.emplace(step.execution, doubtful);
        step.branches = branchesOf(evaluation);
        steps.push_back(std::move(step));
      }
    return steps;
  }

  /// Every step lists the same sites in the same order.
  void dropCommonBranches() {
    std::set<Id> differing;
    for (const Step &step : graph_.steps)
      for (const auto &[own, first] : llvm::zip(step.branches, graph_.steps.front().branches))
        if (own.taken != first.taken || own.not_taken != first.not_taken)
          differing.insert(own.site);
    for (Step &step : graph_.steps)
      llvm::erase_if(step.branches, [&](const Branch &branch) {
        return differing.count(branch.site) == 0 || branch.taken + branch.not_taken == 0;
      });
  }

  using Signature = std::set<std::pair<std::string, std::vector<Id>>>;

  Trace &trace_;
  Conditions &conditions_;
  const std::vector<bool> &counts_;
  const std::string &buffers_;
  Locations &locations_;
  Graph &graph_;
  Answers relevant_, irrelevant_;
  Conditions::Results loosened_;
  std::map<Signature, Id> executions_;
  std::optional<std::vector<Trace::Fork>> forks_;
};

} // namespace

void addExecutions(Trace &trace, const std::vector<bool> &counts, const std::string &buffers,
                   Locations &locations, Graph &graph) {
  Writer(trace, counts, buffers, locations, graph).write();
}

} // namespace ddplint::torchscript
