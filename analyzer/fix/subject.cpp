#include "fix/subject.h"

#include "support/affixes.h"
#include "support/target.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {

bool wantsFix(const TargetReport &report, const Finding &finding) {
  return report.appliesToJob(finding) &&
         (finding.severity == Finding::Severity::error || harmOf(finding.rule) == Harm::advice ||
          harmOf(finding.rule) == Harm::silent);
}

Names parametersOf(const Finding &finding) {
  Names names;
  for (const ReportedParameter &parameter : finding.parameters)
    names.insert(parameter.name);
  return names;
}

const Syntax &scopeOf(const Syntax &node) {
  const Syntax *function = node.enclosingFunction();
  return function != nullptr ? *function : node.source->root();
}

Subject::Subject(const Graph &graph, const TargetReport &report, Workspace *workspace)
    : graph(graph), report(report), usage(measureUsage(graph)), workspace_(workspace) {}

std::vector<const ParameterChange *> Subject::changes(ParameterChange::Kind kind,
                                                      const Names &names) const {
  auto found = events<ParameterChange>();
  llvm::erase_if(found, [&](const ParameterChange *change) {
    return change->kind != kind || llvm::none_of(change->parameters, [&](Id id) {
             return names.contains(graph.parameters[id].name);
           });
  });
  return found;
}

Names Subject::trainableExcept(const Names &names) const {
  Names others;
  for (const Wrapper &wrapper : graph.wrappers)
    for (const Id id : wrapper.parameters)
      others.insert(graph.parameters[id].name);
  for (std::size_t id = 0; id < graph.parameters.size(); ++id)
    if (usage.gradient[id] != Gradient::never)
      others.insert(graph.parameters[id].name);
  std::erase_if(others, [&](const std::string &name) { return names.contains(name); });
  return others;
}

std::vector<const Frame *> Subject::ownFrames(Id stack) const {
  std::vector<const Frame *> frames;
  if (stack != kNone)
    for (const Id id : graph.stacks[stack])
      if (!graph.files[graph.frames[id].file].library)
        frames.push_back(&graph.frames[id]);
  return frames;
}

const Syntax *Subject::at(const Frame *frame, Syntax::Test test) const {
  if (frame == nullptr)
    return nullptr;
  const File &file = graph.files[frame->file];
  return at(
      {.file = file.path, .line = frame->line, .column = frame->column, .library = file.library},
      test);
}

const Syntax *Subject::at(const Place &place, Syntax::Test test) const {
  const Source *file = place.library ? nullptr : source(place.file);
  return file != nullptr ? file->at(place.line, place.column, test) : nullptr;
}

std::vector<const Source *> Subject::sources() const {
  std::vector<const Source *> found;
  if (workspace_ == nullptr)
    return found;
  std::string module = fileOfTarget(report.target);
  std::vector<std::string> paths{module};
  if (!endsWith(module, ".py")) {
    std::replace(module.begin(), module.end(), '.', '/');
    paths = {module + ".py", module + "/__init__.py"};
  }
  for (const File &file : graph.files)
    if (!file.library)
      paths.push_back(file.path);
  for (const std::string &path : paths) {
    // The target itself may be an installed file.
    const std::string real = realPath(path);
    if (real.find("/site-packages/") != std::string::npos ||
        real.find("/dist-packages/") != std::string::npos)
      continue;
    if (const Source *source = workspace_->source(real);
        source && !llvm::is_contained(found, source))
      found.push_back(source);
  }
  return found;
}

const Source *Subject::source(const std::string &path) const {
  return workspace_ != nullptr ? workspace_->source(path) : nullptr;
}

const ProjectCode &Subject::projectCode() const {
  if (!project_code_)
    project_code_ = readProjectCode(*workspace_, sources());
  return *project_code_;
}

std::vector<const Wrapper *> Subject::wrappersOf(const Names &names) const {
  std::vector<const Wrapper *> found;
  for (const Wrapper &wrapper : graph.wrappers)
    if (llvm::any_of(wrapper.parameters,
                     [&](Id id) { return names.contains(graph.parameters[id].name); }))
      found.push_back(&wrapper);
  return found.empty() ? std::vector{&graph.wrappers.front()} : found;
}

const Syntax *Subject::jobFunction() const {
  if (isScript())
    return nullptr;
  const std::string name = functionOfTarget(report.target);
  // The target's own file comes first; it may have imported the function from another.
  for (const Source *source : sources()) {
    const auto found = source->root().find([&](const Syntax &node) {
      return node.kind == "FunctionDef" && node.name == name && !node.enclosingFunction() &&
             node.parent->kind != "ClassDef";
    });
    if (!found.empty())
      return found.back();
  }
  return nullptr;
}

std::pair<const Syntax *, std::string> Subject::stepFunction() const {
  if (isScript()) {
    const Syntax *call = wrappingCall(graph.wrappers.front());
    const Syntax *name = call != nullptr ? call->parent->child("targets") : nullptr;
    if (name != nullptr && name->kind == "Tuple")
      name = name->child("elts");
    if (name == nullptr || name->kind != "Name")
      return {};
    return {&scopeOf(*call), name->name};
  }
  std::vector<Id> stacks;
  for (const Forward *forward : events<Forward>())
    stacks.push_back(forward->stack);
  if (stacks.empty()) // The job bypasses the wrapper.
    for (const Execution &execution : graph.executions)
      for (const Read &read : execution.reads)
        stacks.push_back(read.stack);
  for (const Id stack : stacks) {
    const auto frames = ownFrames(stack);
    // A decorator's wrapper may come first; it has no named parameter.
    for (const Frame *frame : llvm::reverse(frames))
      if (const Syntax *function = at(frame, [&](const Syntax &node) {
            return node.isFunction() &&
                   frame->function == (node.name.empty() ? "<lambda>" : node.name);
          }))
        for (const Syntax *parameter : function->children)
          if (parameter->kind == "arg" && parameter->name != "self" &&
              endsWith(parameter->field, "args"))
            return {function, parameter->name};
  }
  return {};
}

const Syntax *Subject::constructorCall(const Wrapper &wrapper) const {
  const Frame *site = siteOf(graph, wrapper.stack);
  if (const Syntax *named = at(site, [](const Syntax &node) {
        return endsWith(node.callee(), "DataParallel") || node.callee() == "DDP";
      }))
    return named;
  return at(site, [](const Syntax &node) { return node.kind == "Call"; });
}

const Syntax *Subject::wrappingCall(const Wrapper &wrapper) const {
  if (const Syntax *call = constructorCall(wrapper))
    return call;
  const auto frames = ownFrames(wrapper.stack);
  return at(frames.empty() ? nullptr : frames.front(),
            [](const Syntax &node) { return node.kind == "Call"; });
}

} // namespace ddplint
