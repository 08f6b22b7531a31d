// A rule recognises one cause. Most are shown each symptom of a failure, and answer for those of
// their cause. An inspection looks through the graph by itself, for what makes no job fail.
#pragma once

#include "reducer/analysis.h"

#include <llvm/ADT/ArrayRef.h>

#include <functional>
#include <optional>

namespace ddplint {

class Evidence;

/// One parameter's part in a failure, or a failure without parameters.
/// To ask the evidence about a parameter, an inspection leaves `failure` null.
struct Symptom {
  Setting setting = Setting::plain;
  const Failure *failure = nullptr;
  std::optional<Culprit> culprit;

  bool is(Failure::Kind wanted) const { return failure != nullptr && failure->kind == wanted; }
  bool is(Rejection wanted) const { return failure != nullptr && failure->rejection == wanted; }
  bool is(Culprit::Why wanted) const {
    return failure != nullptr && culprit && culprit->why == wanted;
  }
  Id parameter() const { return culprit ? culprit->parameter : kNone; }
};

/// A line worth showing.
struct Pointer {
  /// Which frame of the stack to show.
  enum class Pick : std::uint8_t { innermost, user, outermost };
  Id stack = kNone;
  std::string text;
  Pick pick = Pick::innermost;
  bool stands_alone = false; ///< Its text says something even without a line.
};

/// A cause that has a fix of its own, whichever rule reports it.
enum class Cause : std::uint8_t { other, reentrant_checkpoint, bypassed_wrapper };
/// A note that is shown whether or not its line is known.
inline Pointer statement(std::string text, Id stack = kNone) {
  return {stack, std::move(text), Pointer::Pick::innermost, true};
}

enum class Severity : std::uint8_t {
  error,   ///< The job crashes or hangs, or its replicas part.
  warning, ///< It runs, and very likely does not train as meant.
  advice,  ///< It could be faster or tidier. This alone leaves the exit code at 0.
};

/// Diagnoses of one rule that have the same place become one finding.
struct Diagnosis {
  /// `{}` becomes the parameter's name or their number, and `[a|b]` is `a` for one, `b` for more.
  std::string message;
  Pointer place;
  std::vector<Pointer> notes;
  std::string help;
  Cause cause = Cause::other;
  /// If set, the user's line in this stack decides what is merged, and not `place`.
  Id merge_at = kNone;
  /// For an inspection. That of a failure follows from how sure the failure is.
  Severity severity = Severity::warning;
};

/// What a rule's findings do to a job.
enum class Harm : std::uint8_t {
  absence, ///< It fails because a parameter gets no gradient. One such cause can hide another.
  stall,   ///< The ranks wait for each other.
  error,   ///< It raises or drifts for any other reason.
  silent,  ///< It runs, and very likely does not train as meant.
  advice,  ///< It runs, but can be improved.
};

/// The edit to try before DDP's flags. fix/proposal.cpp turns each into fixes.
enum class Remedy : std::uint8_t {
  flags, ///< No edit, so only the flags and the finding's help.
  drop_flag,
  freeze,         ///< Nothing uses the parameters, so freezing them is likely right.
  freeze_earlier, ///< The job freezes them itself, too late.
  remove_cut,     ///< Or freeze them, as for the next three.
  use_output,
  restore_path,
  feed_checkpoint,
  tolerate, ///< Only some steps use them, which is meant.
  register_parameter,
  call_wrapper,
  reduce_unused, ///< Have FSDP2 send zeros for what a rank does not use.
  divide_data,
  divide_once,
  set_epoch,
  gather_with_gradient,
  count_globally,
};

/// Takes an inspection's diagnosis, with the parameter that it is about or kNone.
using Warn = std::function<void(const Diagnosis &diagnosis, Id parameter)>;

struct Rule {
  const char *name;
  /// Either may be null.
  std::optional<Diagnosis> (*diagnose)(Evidence &evidence, const Symptom &symptom);
  void (*inspect)(Evidence &evidence, Setting setting, const Warn &warn);
  Harm harm;
  Remedy remedy;
};

/// Every rule, sorted by name. The first that claims a symptom gets it.
llvm::ArrayRef<Rule> allRules();

/// A name that is in no table, such as `unexplained-failure`, is an error with no edit.
Harm harmOf(std::string_view rule);
Remedy remedyOf(std::string_view rule);

} // namespace ddplint
