// What ddplint has to say about a target, as data. Every output format renders this.
#pragma once

#include "reducer/analysis.h"
#include "rules/rule.h"

namespace ddplint {

/// A line of source. `file` is empty when none is known.
struct Place {
  std::string file;
  int line = 0;
  int column = 0;
  int end_column = 0;
  std::string text;
  bool library = false;

  bool sameLine(const Place &other) const { return file == other.file && line == other.line; }
};

struct Note {
  Place place;
  std::string message;
};

struct ReportedParameter {
  std::string name;
  Id index = kNone; ///< DDP's, as its errors print it; kNone if DDP does not know the parameter.
  Gradient gradient = Gradient::unknown;
};

/// Replaces the text between two positions of a file. Lines and byte columns count from 1.
struct Edit {
  std::string file;
  int line = 0;
  int column = 0;
  int end_line = 0;
  int end_column = 0;
  std::string replacement;
};

struct Fix {
  /// A safe fix is right for runs that were not analysed too. A display-only one has no edits.
  enum class Applicability : std::uint8_t { safe, unsafe, display_only };
  std::string name;
  std::string title;
  Applicability applicability = Applicability::display_only;
  std::string effect;            ///< What it changes about training, and what it costs.
  std::string snippet;           ///< The code to show.
  bool checked = false;          ///< The job was analysed again with it, and the failure was gone.
  bool leaves_untrained = false; ///< It silences the error while a parameter never trains.
  std::vector<Edit> edits;
};
const char *name(Fix::Applicability applicability);

struct Finding {
  using Severity = ddplint::Severity;
  std::string rule;
  Severity severity = Severity::error;
  std::vector<Setting> settings;
  std::string message;
  Note location;
  std::vector<Note> notes;
  std::string help;
  Cause cause = Cause::other;
  std::vector<ReportedParameter> parameters;
  std::vector<Fix> fixes; ///< The best first.
};
const char *name(Finding::Severity severity);

/// The choices that one rank makes in one step on the way to a failure.
struct WitnessStep {
  std::int64_t step = 0;
  int rank = 0;
  struct Decision {
    Place place;
    Choice::Source source = Choice::Source::chance;
    Choice::Evidence evidence = Choice::Evidence::observed;
    std::string outcome;
  };
  std::vector<Decision> choices;
};

struct ReportedVerdict {
  Setting setting = Setting::plain;
  Result result = Result::unknown;
  std::vector<Failure::Kind> failures; ///< The one that shows soonest comes first.
  std::int64_t step = 0;               ///< In which that one shows; 0 for the constructor.
  std::int64_t epoch = -1; ///< From 0. Set where epochs were shortened, and so `step` was.
  std::vector<WitnessStep> witness;
  std::size_t untrained = 0; ///< Parameters that never train although the job runs.
  std::vector<Note> limits;
};

struct TargetReport {
  std::string target;
  std::string error; ///< If set, the target could not be analysed and the rest is empty.
  Setting setting = Setting::plain;      ///< The job's own.
  Strategy strategy = Strategy::ddp;     ///< Under any other, only the job's own verdict is shown.
  std::vector<ReportedVerdict> verdicts; ///< In the order of kSettings.
  std::vector<ReportedParameter> parameters;
  std::vector<Finding> findings; ///< Those for the job's own setting first, then by severity.
  std::vector<Finding> ignored;  ///< Silenced by the configuration, a comment or the baseline.
  std::vector<Note> caveats;

  bool every_path = false; ///< A static analysis, and not a set of runs.
  std::size_t steps_run = 0;
  std::size_t executions = 0;
  World world;
  std::optional<Coverage> coverage; ///< Of a script.
  std::int64_t last_step = 0;

  const ReportedVerdict &verdict(Setting wanted) const {
    return verdicts.at(static_cast<std::size_t>(wanted));
  }
  const ReportedVerdict &ownVerdict() const { return verdict(setting); }
  llvm::ArrayRef<ReportedVerdict> shownVerdicts() const {
    return strategy == Strategy::ddp ? llvm::ArrayRef<ReportedVerdict>(verdicts) : ownVerdict();
  }
  const char *labelOf(const ReportedVerdict &verdict) const {
    return strategy == Strategy::ddp ? name(verdict.setting) : name(strategy);
  }
  bool appliesToJob(const Finding &finding) const;
  /// Whether an error or a warning applies to the job. Advice does not count.
  bool hasProblem() const;
  /// Whether giving up is the answer. A failure outranks it, but only while it is not silenced.
  bool isUndecided() const;
};

/// 1 for an error or a warning under a job's own setting, 2 when something could not be told.
int exitCode(const std::vector<TargetReport> &reports);

} // namespace ddplint
