#include "verify/observation.h"

#include "explain/read_log.h"
#include "verify/batches.h"
#include "verify/differences.h"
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
enum class Cause : std::uint8_t { none, ddp, job, circumstances };

explain::LogFacts factsOf(const Raised &raised) {
  explain::LogFacts facts;
  std::istringstream message(raised.message + '\n');
  explain::readStream(message, "", 0, facts);
  return facts;
}

std::optional<Kind> failureIn(const explain::LogFacts &facts) {
  static constexpr std::array kFailures{
      std::pair(Symptom::different_models, Kind::refused),
      std::pair(Symptom::refused, Kind::refused),
      std::pair(Symptom::unfinished_reduction, Kind::unfinished_reduction),
      std::pair(Symptom::marked_twice, Kind::marked_twice),
      std::pair(Symptom::graph_changed, Kind::graph_changed),
      std::pair(Symptom::undefined_gradient, Kind::undefined_gradient),
      std::pair(Symptom::gradient_layout, Kind::gradient_layout),
      std::pair(Symptom::internal_assert, Kind::internal_assert),
      std::pair(Symptom::rejected_call, Kind::rejected_call)};
  for (const auto &[symptom, kind] : kFailures)
    if (facts.has(symptom))
      return kind;
  return std::nullopt;
}

Incident incidentOf(Kind kind, std::size_t rank, const Raised &raised) {
  Incident incident{kind, static_cast<int>(rank), {raised.places}};
  const explain::LogFacts facts = factsOf(raised);
  for (const auto &[writer, missing] : facts.missing) {
    incident.indices = missing.indices;
    incident.lists_all = !missing.cut_short;
  }
  for (const auto &[index, parameter] : facts.marked_twice)
    incident.indices.push_back(index);
  return incident;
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
             .ranks = account_.ranks.size(),
             .differences = listDifferences(run_, account_)};
    for (const RankAccount &rank : account_.ranks)
      seen_.steps_run = std::max(seen_.steps_run, rank.steps_run);
    addUnaudited();
    const Cause cause = findOutcome();
    compareBatches(run_, account_, seen_);
    seen_.could_run = cause != Cause::circumstances;
    seen_.reason = whyNotReached(cause);
    if (seen_.reason.empty())
      compareWithPrediction();
    return std::move(seen_);
  }

private:
  void compareWithPrediction() {
    const bool was_to_fail = run_.predicted != Result::ok;
    std::optional<Note> discrepancy;
    if (was_to_fail && incident_)
      discrepancy = findDiscrepancy(run_.prediction, *incident_);
    if (was_to_fail == incident_.has_value() && !discrepancy) {
      seen_.status = Status::confirmed;
      return;
    }
    seen_.reason = whyNotComparable(run_, account_);
    if (discrepancy) {
      seen_.notes.push_back(*discrepancy);
      if (seen_.reason.empty() && !run_.is_certain)
        seen_.reason = "it failed in another way, before it met the data or draws that the "
                       "prediction needs";
    }
    if (seen_.reason.empty())
      seen_.status = Status::contradicted;
  }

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
          incident_ = incidentOf(*kind, rank, *raised);
          llvm::append_range(seen_.notes, describeParting(account_));
          return blame(rank, name(*kind), Cause::ddp);
        }
    if (run_.prediction.begins(Kind::parted_replicas))
      for (const StateAudit &state : account_.states)
        if (bearsOutParting(state))
          return part(state);
    if (account_.end == End::mismatch)
      return stall(Kind::collective_mismatch);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank)
      if (const auto &died = ranks[rank].died)
        return blame(rank, "error: rank " + std::to_string(rank) + " " + describeDeath(*died),
                     Cause::circumstances);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank)
      if (const auto &raised = ranks[rank].raised) {
        const Cause cause = causeOf(*raised, ranks[rank]);
        // The job may itself have noticed that its ranks differ.
        const StepAudit *audit = cause == Cause::job ? firstDivergence() : nullptr;
        if (audit == nullptr)
          return blame(rank, "error: " + headline(raised->message), cause);
        llvm::append_range(seen_.notes, describeRank(account_, rank));
        return diverge(*audit);
      }
    if (account_.end == End::timeout)
      return standStill("error: not finished after " + std::to_string(run_.options.timeout) +
                            " s; --timeout sets the limit",
                        Cause::circumstances);
    if (account_.end == End::idle)
      return standStill(name(Kind::hang), Cause::job);
    if (account_.end != End::finished)
      return stall(Kind::hang);
    if (account_.mixing)
      return mixUp(*account_.mixing);
    if (const StepAudit *audit = firstDivergence())
      return diverge(*audit);
    // Weights that are equal again at the end differed on purpose.
    const auto has_parted = [&](const StateAudit &state) {
      return llvm::any_of(state.weights, [&](const std::string &name) {
        return !llvm::is_contained(run_.loose_weights, name);
      });
    };
    if (!account_.states.empty() && has_parted(account_.states.back()))
      return part(*llvm::find_if(account_.states, has_parted));
    const bool any_step = run_.timed || !account_.audits.empty();
    seen_.outcome = any_step ? "ok" : "error: the job ended before it finished a step";
    return any_step ? Cause::none : Cause::circumstances;
  }

  /// An error that capture itself met has no wording of DDP's, and is known by its type and line.
  std::optional<Kind> failureOf(const Raised &raised) const {
    const std::optional<Kind> kind = failureIn(factsOf(raised));
    if (!kind && !isCircumstance(raised) && isPredictedRejection(run_.prediction, raised))
      return Kind::rejected_call;
    // A call that Gloo lacks says nothing about a job that is meant for NCCL.
    if (kind == Kind::rejected_call && !run_.prediction.begins(Kind::rejected_call) &&
        account_.backend != "nccl")
      return std::nullopt;
    return kind;
  }

  const StepAudit *firstDivergence() const {
    const auto found =
        llvm::find_if(account_.audits, [](const auto &each) { return !each.differs.empty(); });
    return found == account_.audits.end() ? nullptr : &*found;
  }

  Cause diverge(const StepAudit &audit) {
    seen_.outcome = name(Kind::silent_divergence);
    seen_.step = audit.step;
    llvm::append_range(seen_.notes, describeParting(account_));
    incident_ = withWaits(Kind::silent_divergence, audit.differs);
    return Cause::ddp;
  }

  bool bearsOutParting(const StateAudit &state) const {
    const Names &pieces = run_.prediction.failures.front().parameters;
    if (pieces.empty())
      return !state.weights.empty();
    return llvm::any_of(pieces, [&](const std::string &name) {
      return llvm::is_contained(state.weights, name) || llvm::is_contained(state.others, name);
    });
  }

  Cause part(const StateAudit &state) {
    seen_.outcome = name(Kind::parted_replicas);
    seen_.step = state.step;
    seen_.parted = state.weights;
    llvm::append_range(seen_.parted, state.others);
    incident_ = {.kind = Kind::parted_replicas, .parameters = seen_.parted};
    return Cause::ddp;
  }

  static bool isCircumstance(const Raised &raised) {
    return factsOf(raised).has(Symptom::out_of_memory) ||
           raised.message.starts_with("MemoryError") || raised.origin == "usage" ||
           raised.origin == "audit";
  }

  static Cause causeOf(const Raised &raised, const RankAccount &rank) {
    return isCircumstance(raised) || rank.step == 0 ? Cause::circumstances : Cause::job;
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
    incident_ = {
        .kind = Kind::mixed_parameters, .stacks = {mixing.places}, .parameters = mixing.parameters};
    seen_.notes = {{mixing.places.empty() ? Place() : mixing.places.front(),
                    "one " + mixing.operation + " had `" +
                        llvm::join(mixing.parameters, "` and `") + "` in the same place"}};
    return Cause::ddp;
  }

  /// Collectives of one size can pair up wrongly for a while, so the first wait counts too.
  Incident withWaits(Kind kind, Names parameters) const {
    Incident incident{.kind = kind, .parameters = std::move(parameters)};
    for (const RankAccount &rank :
         llvm::concat<const RankAccount>(account_.parting, account_.ranks))
      if (rank.collective) {
        incident.stacks.push_back(rank.collective->places);
        incident.awaited_purposes.push_back(rank.collective->purpose);
        llvm::append_range(incident.carried, rank.collective->carried);
      }
    return incident;
  }

  Cause stall(Kind kind) {
    incident_ = withWaits(kind, seen_.unused_on_some_ranks);
    return standStill(name(kind), Cause::ddp);
  }

  Cause standStill(std::string outcome, Cause cause) {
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
    if (cause == Cause::ddp)
      return "";
    if (account_.end == End::idle)
      return "a rank is idle outside any collective; --stall-timeout waits longer for it";
    if (cause != Cause::none)
      return "the job raised an error that is not one of DDP's";
    return run_.predicted == Result::ok ? "" : whyStillClean();
  }

  std::string whyStillClean() const {
    if (std::string reason = whyNotComparable(run_, account_); !reason.empty())
      return reason;
    if (account_.audits.size() <= run_.witness.size())
      return "the job ended before the witness did";
    if (llvm::any_of(account_.ranks, [](const auto &rank) { return rank.missed_steers > 0; }))
      return "a draw that the witness steers was not made";
    if (run_.prediction.begins(Kind::silent_divergence) &&
        llvm::none_of(account_.audits, [](const auto &audit) { return audit.losses_differ; }))
      return "the ranks' losses were equal, so their batches may be, and that hides a divergence";
    if (!run_.is_certain)
      return "it needs data or draws that this run did not meet; --steps runs longer";
    return "";
  }

  const RunPlan &run_;
  const Account &account_;
  Observation seen_;
  std::optional<Incident> incident_; ///< Set if the run failed in a way that can be predicted.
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

Observation observe(const RunPlan &run, Account account) {
  const std::set<std::string> shards(run.shards.begin(), run.shards.end());
  for (StepAudit &audit : account.audits)
    llvm::erase_if(audit.differs, [&](const std::string &name) { return shards.contains(name); });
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
