#include "report/json.h"
#include "verify/write.h"

#include <nlohmann/json.hpp>

namespace ddplint::verify {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson observationJson(const Observation &seen) {
  OrderedJson json{{"outcome", seen.outcome},
                   {"confirmed", seen.status == Observation::Status::confirmed},
                   {"status", name(seen.status)},
                   {"reason", seen.reason},
                   {"step", seen.isClean() ? OrderedJson() : OrderedJson(seen.step)},
                   {"steps_run", seen.steps_run},
                   {"replayed", seen.replayed},
                   {"backend", seen.backend},
                   {"ranks", seen.ranks},
                   {"gpu", seen.gpu.empty() ? OrderedJson() : OrderedJson(seen.gpu)},
                   {"shares_gpu", seen.shares_gpu},
                   {"differences", seen.differences},
                   {"unused_on_all_ranks", seen.unused_on_all_ranks},
                   {"unused_on_some_ranks", seen.unused_on_some_ranks},
                   {"differing", seen.differing},
                   {"parted", seen.parted},
                   {"same_batches", seen.same_batches},
                   {"repeated_batches", seen.repeated_batches},
                   {"notes", OrderedJson::array()}};
  for (const Note &note : seen.notes)
    json["notes"].push_back(noteJson(note));
  return json;
}

OrderedJson costJson(const Cost &cost) {
  if (!cost.error.empty())
    return {{"error", cost.error}};
  return {{"steps", cost.steps},
          {"step_seconds", cost.step_median},
          {"extra_seconds", cost.extra_median},
          {"extra_seconds_quartiles", {cost.extra_low, cost.extra_high}}};
}

} // namespace

void writeJson(std::ostream &out, const std::vector<TargetReport> &reports,
               const std::vector<Verification> &verifications) {
  OrderedJson json = reportJson(reports);
  for (std::size_t index = 0; index < reports.size(); ++index) {
    if (!reports[index].error.empty())
      continue;
    OrderedJson &target = json["targets"][index];
    const auto &[observations, cost, fix] = verifications[index];
    for (const Observation &seen : observations)
      target["observed"][name(seen.setting)] = observationJson(seen);
    if (cost)
      target["find_unused_cost"] = costJson(*cost);
    if (!fix.empty())
      target["applied_fix"] = fix;
  }
  printJson(out, json);
}

} // namespace ddplint::verify
