#include "verify/observation.h"

#include "explain/read_log.h"
#include "verify/whereabouts.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringExtras.h>

#include <cmath>
#include <set>
#include <sstream>

namespace ddplint::verify {
namespace {

using End = Account::End;
using Kind = Failure::Kind;
using Status = Observation::Status;
using explain::Symptom;

/// Who is to blame for the way that a run ended.
enum class Cause : std::uint8_t {
  none,
  ddp,
  backward, ///< An error that DDP's hooks may or may not have raised.
  job,
  circumstances,
};

explain::LogFacts factsOf(const Raised &raised) {
  explain::LogFacts facts;
  std::istringstream message(raised.message + '\n');
  explain::readStream(message, "", 0, facts);
  return facts;
}

std::optional<Kind> failureOf(const Raised &raised) {
  static constexpr std::array kFailures{
      std::pair(Symptom::different_models, Kind::refused),
      std::pair(Symptom::refused, Kind::refused),
      std::pair(Symptom::unfinished_reduction, Kind::unfinished_reduction),
      std::pair(Symptom::marked_twice, Kind::marked_twice),
      std::pair(Symptom::graph_changed, Kind::graph_changed),
      std::pair(Symptom::undefined_gradient, Kind::undefined_gradient),
      std::pair(Symptom::internal_assert, Kind::internal_assert)};
  const explain::LogFacts facts = factsOf(raised);
  for (const auto &[symptom, kind] : kFailures)
    if (facts.has(symptom))
      return kind;
  return std::nullopt;
}

Names distinct(const Account &account, Names StepAudit::*list) {
  llvm::SetVector<std::string, Names, std::set<std::string>> names;
  for (const StepAudit &audit : account.audits)
    names.insert((audit.*list).begin(), (audit.*list).end());
  return names.takeVector();
}

class Observer {
public:
  Observer(const RunPlan &run, const Account &account) : run_(run), account_(account) {}

  Observation observe() {
    seen_ = {.setting = run_.setting,
             .replayed = !run_.witness.empty(),
             .differing = distinct(account_, &StepAudit::differs),
             .unused_on_some_ranks = distinct(account_, &StepAudit::unused_somewhere),
             .unused_on_all_ranks = distinct(account_, &StepAudit::unused_everywhere),
             .backend = account_.backend,
             .gpu = account_.gpu,
             .shares_gpu = account_.shares_gpu,
             .ranks = account_.ranks.size()};
    for (const RankAccount &rank : account_.ranks)
      seen_.steps_run = std::max(seen_.steps_run, rank.steps_run);
    addUnaudited();
    const Cause cause = findOutcome();
    seen_.could_run = cause != Cause::circumstances;
    seen_.reason = whyNotReached(cause);
    const bool failed = !seen_.isClean();
    if (seen_.reason.empty() && failed == (run_.predicted == Result::ok))
      seen_.reason = whyNotComparable();
    if (seen_.reason.empty())
      seen_.status =
          failed == (run_.predicted != Result::ok) ? Status::confirmed : Status::contradicted;
    return std::move(seen_);
  }

private:
  /// A rank that waits in backward never gets to the audit, so its peer's own counts stand in.
  void addUnaudited() {
    for (const RankAccount &rank : account_.parting)
      if (rank.ended_step && llvm::none_of(account_.audits, [&](const StepAudit &audit) {
            return audit.step == rank.step;
          }))
        for (const std::string &name : rank.unused)
          if (!llvm::is_contained(seen_.unused_on_some_ranks, name))
            seen_.unused_on_some_ranks.push_back(name);
  }

  /// One rank's trouble makes its peers fail too, so the order here is from cause to effect.
  Cause findOutcome() {
    const auto &ranks = account_.ranks;
    // ZeRO-3 notices some mix-ups itself, but only in a later step.
    if (account_.mixing && llvm::all_of(ranks, [&](const RankAccount &rank) {
          return rank.step > account_.mixing->step;
        }))
      return mixUp(*account_.mixing);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank)
      if (const auto &raised = ranks[rank].raised)
        if (const auto kind = failureOf(*raised)) {
          llvm::append_range(seen_.notes, describeParting(account_));
          return blame(rank, name(*kind), Cause::ddp);
        }
    if (run_.expected == Kind::parted_replicas)
      for (const StateAudit &state : account_.states)
        if (bearsOutParting(state))
          return part(state);
    if (account_.end == End::mismatch)
      return stall(name(Kind::collective_mismatch), Cause::ddp);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank)
      if (const auto &died = ranks[rank].died)
        return blame(rank, "error: rank " + std::to_string(rank) + " " + describeDeath(*died),
                     Cause::circumstances);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank)
      if (const auto &raised = ranks[rank].raised)
        return blame(rank, "error: " + headline(raised->message), causeOf(*raised, ranks[rank]));
    if (account_.end == End::timeout)
      return stall("error: not finished after " + std::to_string(run_.options.timeout) +
                       " s; --timeout sets the limit",
                   Cause::circumstances);
    if (account_.end != End::finished)
      return stall(name(Kind::hang), account_.end == End::idle ? Cause::job : Cause::ddp);
    if (account_.mixing)
      return mixUp(*account_.mixing);
    for (const StepAudit &audit : account_.audits)
      if (!audit.differs.empty()) {
        seen_.outcome = name(Kind::silent_divergence);
        seen_.step = audit.step;
        seen_.notes = describeParting(account_);
        return Cause::ddp;
      }
    // Weights that are equal again at the end differed on purpose.
    if (const auto &states = account_.states;
        !run_.mends_state && !states.empty() && !states.back().weights.empty())
      return part(*llvm::find_if(states, [](const auto &each) { return !each.weights.empty(); }));
    const bool any_step = run_.timed || !account_.audits.empty();
    seen_.outcome = any_step ? "ok" : "error: the job ended before it finished a step";
    return any_step ? Cause::none : Cause::circumstances;
  }

  bool bearsOutParting(const StateAudit &state) const {
    if (run_.parting.empty())
      return !state.weights.empty();
    return llvm::any_of(run_.parting, [&](const std::string &name) {
      return llvm::is_contained(state.weights, name) || llvm::is_contained(state.others, name);
    });
  }

  Cause part(const StateAudit &state) {
    seen_.outcome = name(Kind::parted_replicas);
    seen_.step = state.step;
    seen_.parted = state.weights;
    llvm::append_range(seen_.parted, state.others);
    return Cause::ddp;
  }

  static Cause causeOf(const Raised &raised, const RankAccount &rank) {
    if (factsOf(raised).has(Symptom::out_of_memory) || raised.message.starts_with("MemoryError") ||
        raised.origin == "usage" || raised.origin == "audit" || rank.step == 0)
      return Cause::circumstances;
    return raised.origin == "job" ? Cause::job : Cause::backward;
  }

  Cause blame(std::size_t rank, std::string outcome, Cause cause) {
    seen_.outcome = std::move(outcome);
    seen_.step = account_.ranks[rank].step;
    llvm::append_range(seen_.notes, describeRank(account_, rank));
    return cause;
  }

  Cause mixUp(const Mixing &mixing) {
    seen_.outcome = name(Kind::mixed_parameters);
    seen_.step = mixing.step;
    seen_.notes = {{mixing.places.empty() ? Place() : mixing.places.front(),
                    "one " + mixing.operation + " had `" +
                        llvm::join(mixing.parameters, "` and `") + "` in the same place"}};
    return Cause::ddp;
  }

  Cause stall(std::string outcome, Cause cause) {
    seen_.outcome = std::move(outcome);
    seen_.notes = describeParting(account_);
    for (std::size_t rank = 0; rank < account_.ranks.size(); ++rank)
      llvm::append_range(seen_.notes, describeRank(account_, rank));
    for (const RankAccount &rank : account_.parting.empty() ? account_.ranks : account_.parting)
      if (rank.collective)
        seen_.step = std::max(seen_.step, rank.collective->step);
    return cause;
  }

  std::string whyNotReached(Cause cause) const {
    if (cause == Cause::circumstances)
      return "the job could not be run";
    if (run_.predicted == Result::unknown)
      return "the analysis made no prediction";
    if (cause == Cause::ddp || !seen_.differing.empty())
      return "";
    // Capture ran the witness's steps without an error, so there it is DDP that raises.
    if (cause == Cause::backward && run_.expected && seen_.steps_run <= std::ssize(run_.witness))
      return "";
    // FSDP and DeepSpeed raise from Python, and so does an operator that meets a shard.
    if (run_.strategy != Strategy::ddp && run_.expected == Kind::rejected_call &&
        account_.end == End::stopped && seen_.steps_run <= std::ssize(run_.witness))
      return "";
    if (account_.end == End::idle)
      return "a rank is idle outside any collective; --stall-timeout waits longer for it";
    if (cause != Cause::none)
      return "the job raised an error that is not one of DDP's";
    return run_.predicted == Result::ok ? "" : whyStillClean();
  }

  /// How the run differed from the launch that was judged, where that can change the outcome.
  std::string whyNotComparable() const {
    if (run_.is_compiled)
      return "the prediction is for the compiled model, and torch.compile was off";
    if (run_.expected == Kind::rejected_call && account_.backend != "nccl")
      return "the prediction is for NCCL and GPUs, and the run was on Gloo";
    if (run_.world.size > std::ssize(account_.ranks))
      return "the prediction is for " + std::to_string(run_.world.size) +
             " ranks; --ranks sets how many are run";
    return "";
  }

  std::string whyStillClean() const {
    if (account_.audits.size() <= run_.witness.size())
      return "the job ended before the witness did";
    if (llvm::any_of(account_.ranks, [](const auto &rank) { return rank.missed_steers > 0; }))
      return "a draw that the witness steers was not made";
    if (run_.expected == Kind::silent_divergence &&
        llvm::none_of(account_.audits, [](const auto &audit) { return audit.losses_differ; }))
      return "the ranks' losses were equal, so their batches may be, and that hides a divergence";
    if (!run_.is_certain)
      return "it needs data or draws that this run did not meet; --steps runs longer";
    return "";
  }

  const RunPlan &run_;
  const Account &account_;
  Observation seen_;
};

double quantile(std::vector<double> values, double fraction) {
  llvm::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - static_cast<double>(below));
}

} // namespace

const char *name(Observation::Status status) {
  static constexpr std::array kNames{"confirmed", "contradicted", "not_reached"};
  return kNames.at(static_cast<std::size_t>(status));
}

Observation observe(const RunPlan &run, const Account &account) {
  return Observer(run, account).observe();
}

Cost measureCost(const RunPlan &run, const Account &account) {
  const Observation seen = observe(run, account);
  std::vector<double> extra;
  for (const auto &[with, without] :
       llvm::zip(account.seconds_find_unused, account.seconds_default))
    extra.push_back(with - without);
  if (!seen.isClean() || extra.empty())
    return {.error = "the timed run ended with " + seen.outcome};
  return {.steps = extra.size(),
          .step_median = quantile(account.seconds_default, 0.5),
          .extra_low = quantile(extra, 0.25),
          .extra_median = quantile(extra, 0.5),
          .extra_high = quantile(extra, 0.75)};
}

} // namespace ddplint::verify
