// A job that is to be fixed: what the analysis found, and where its code is.
#pragma once

#include "fix/code.h"
#include "fix/parts.h"
#include "fix/project_code.h"
#include "rules/rule.h"

namespace ddplint {

/// Whether to look for fixes: for errors and advice under the job's own setting, but not for a
/// warning about a branch that the job was never seen to take.
bool wantsFix(const TargetReport &report, const Finding &finding);
Names parametersOf(const Finding &finding);
/// The function around `node`, or else its file.
const Syntax &scopeOf(const Syntax &node);

class Subject {
public:
  /// Without a workspace there is no code to edit, as for an archive.
  Subject(const Graph &graph, const TargetReport &report, Workspace *workspace);

  const Graph &graph;
  const TargetReport &report;
  const Usage usage;

  /// Every event of one type, over all executions.
  template <class T> std::vector<const T *> events() const {
    std::vector<const T *> found;
    for (const Execution &execution : graph.executions)
      for (const Event &event : execution.events)
        if (const T *wanted = std::get_if<T>(&event))
          found.push_back(wanted);
    return found;
  }
  /// The changes of one kind that affect any of `names`.
  std::vector<const ParameterChange *> changes(ParameterChange::Kind kind,
                                               const Names &names) const;
  /// The model's parameters, apart from `names`, that DDP takes or that get a gradient.
  Names trainableExcept(const Names &names) const;

  /// The frames of `stack` that are in the user's own files, innermost first.
  std::vector<const Frame *> ownFrames(Id stack) const;
  /// The node at `frame` that passes `test`; null if there is none, or the file is not the user's.
  const Syntax *at(const Frame *frame, Syntax::Test test) const;
  const Syntax *at(const Place &place, Syntax::Test test) const;
  /// The user's files that the job runs.
  std::vector<const Source *> sources() const;

  /// Null if the file is not Python, or there is no workspace.
  const Source *source(const std::string &path) const;
  /// Read on first use, since it takes a search of the project's folder. Needs a workspace.
  const ProjectCode &projectCode() const;

  bool isScript() const { return graph.front_end == Graph::FrontEnd::script; }
  /// The wrappers that take any of `names`, or else the first. Two models may use the same names.
  std::vector<const Wrapper *> wrappersOf(const Names &names) const;

  const Syntax *jobFunction() const;
  /// The function that is handed the wrapper in each step, and its name for the wrapper. In a
  /// script it is the function that wraps, or the whole file.
  std::pair<const Syntax *, std::string> stepFunction() const;
  /// The call of DDP's constructor, where the job makes it itself.
  const Syntax *constructorCall(const Wrapper &wrapper) const;
  /// The user's innermost call that leads to the constructor, such as `accelerator.prepare(...)`.
  const Syntax *wrappingCall(const Wrapper &wrapper) const;

private:
  Workspace *workspace_;
  mutable std::optional<ProjectCode> project_code_;
};

} // namespace ddplint
