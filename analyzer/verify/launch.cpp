#include "verify/launch.h"

#include "support/files.h"

#include <nlohmann/json.hpp>

namespace ddplint::verify {
namespace {

using Json = nlohmann::json;

Json stepJson(const ReplayedStep &step) {
  Json ranks = Json::array();
  for (const ReplayedStep::Part &part : step.ranks) {
    Json steers = Json::array();
    for (const auto &[file, site, low, high, first_only] : part.steers)
      steers.push_back({{"site", {file, site.line, site.column, site.end_column, site.function}},
                        {"low", low},
                        {"high", high},
                        {"first_only", first_only}});
    ranks.push_back({{"seed", part.seed}, {"steers", steers}});
  }
  return {{"number", step.number}, {"skipped", step.skipped}, {"ranks", ranks}};
}

Json runJson(const RunPlan &run) {
  Json witness = Json::array();
  for (const ReplayedStep &step : run.witness)
    witness.push_back(stepJson(step));
  const Expectation *first = run.prediction.first();
  Json short_epochs = Json::array();
  for (const auto &[file, line, dataset, length, batches_per_step, odd_batches] : run.short_epochs)
    short_epochs.push_back({{"loader", {file, line, dataset}},
                            {"real_length", length == kNone ? Json() : Json(length)},
                            {"batches_per_step", batches_per_step},
                            {"odd_batches", odd_batches}});
  return {{"target", run.target},
          {"short_epochs", short_epochs},
          {"longer_evaluations", run.world.longer_evaluations},
          {"longest_whole_evaluation", run.world.longest_whole_evaluation},
          {"shortest_cut_evaluation", run.world.shortest_cut_evaluation},
          {"kind", run.kind},
          {"setting", name(run.setting)},
          {"strategy", name(run.strategy)},
          {"sharding", run.options.strategy},
          {"steps", run.steps},
          {"witness", witness},
          {"witness_ranks", run.world.ranks},
          {"witness_size", run.world.size},
          {"compiles", run.compiles},
          {"expects_graph_break", first != nullptr && first->needs_compiler},
          {"timed", run.timed},
          {"overlay", run.overlay},
          {"loss", run.options.loss},
          {"inputs", run.options.inputs},
          {"timeout", run.options.timeout}};
}

} // namespace

std::vector<Account> launch(const std::vector<const RunPlan *> &runs, const LaunchOptions &options,
                            std::vector<std::string> python, Sandbox &sandbox) {
  Json plan{{"backend", options.backend},
            {"ranks", runs.front()->ranks},
            {"stall_timeout", options.stall_timeout}};
  for (const RunPlan *run : runs)
    plan["runs"].push_back(runJson(*run));
  writeFile(sandbox.folder() / "plan.json",
            plan.dump(-1, ' ', false, Json::error_handler_t::replace));

  python.push_back(sandbox.folder());
  // Under torchrun it also waits for the other nodes, so only its own timeouts apply.
  sandbox.run(python, std::numeric_limits<double>::max());
  std::vector<Account> accounts;
  accounts.reserve(runs.size());
  for (std::size_t index = 0; index < runs.size(); ++index)
    accounts.push_back(parseAccount(sandbox.answer(index)));
  return accounts;
}

} // namespace ddplint::verify
