// For a job that freezes parameters just after the wrap. Doing the same just before it changes only
// DDP's list of parameters, provided that nothing happens to the model in between.
#include "fix/idioms.h"
#include "fix/proposal.h"
#include "fix/safe_freeze.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// The code that follows the wrap, and its names for the model.
struct AfterWrap {
  const Syntax *scope = nullptr;
  std::size_t begin = 0; ///< The offset in the file at which it starts.
  std::string wrapper;
  std::string model; ///< Empty if the model has no name of its own.
};

/// Nothing unless each run goes straight from the one wrap to that code.
std::optional<AfterWrap> codeAfterWrap(const Subject &subject) {
  const auto [scope, wrapper] = subject.stepFunction();
  if (scope == nullptr || subject.graph.wrappers.size() != 1)
    return std::nullopt;
  AfterWrap after{scope, scope->begin, wrapper};
  const Syntax *model = nullptr;
  if (subject.isScript()) {
    const Syntax *call = subject.constructorCall(subject.graph.wrappers.front());
    if (call == nullptr || call->parent->kind != "Assign")
      return std::nullopt;
    model = call->child("args");
    after.begin = call->end;
  } else if (const Syntax *job = subject.jobFunction(); job && returnsOf(*job).size() == 1) {
    const auto pair = returnsOf(*job)[0]->child("value")->all("elts");
    const auto is_step = [&](const Syntax &node) {
      return node.name == after.scope->name && (node.isFunction() || isStored(node));
    };
    if (pair.size() == 2 && isNamed(*pair[1], scope->name) && job->find(is_step).size() <= 1 &&
        subject.graph.wrappers.front().stack == kNone)
      model = pair[0];
  }
  if (model == nullptr)
    return std::nullopt;
  if (model->kind == "Name" && model->name != wrapper)
    after.model = model->name;
  return after;
}

/// If `statement` freezes a part of the model or calls its `train()`: that call, as text to append
/// to a name for the model. Otherwise empty.
std::string freezingCall(const Syntax &statement, const AfterWrap &after) {
  const Syntax *call = nullptr;
  if (statement.kind == "Expr") {
    call = statement.child("value");
    const bool trains = call->callee() == "train" && call->children.size() == 1;
    if (call->kind != "Call" || (!trains && !isFreeze(*call->child("func"))))
      return "";
  } else if (statement.kind == "For" && statement.children.size() == 3) {
    // As in `for p in model.body.parameters(): p.requires_grad = False`.
    call = statement.child("iter");
    const Syntax &body = *statement.child("body");
    const auto freezes = body.find(isFreeze);
    if (call->callee() != "parameters" || call->children.size() != 1 || freezes.size() != 1 ||
        !isAmong(body.kind, "Assign Expr") || freezes[0]->begin != body.begin ||
        !isNamed(*freezes[0]->child("value"), statement.child("target")->name))
      return "";
  }
  const Syntax *part = call != nullptr ? call->child("func")->child("value") : nullptr;
  if (part == nullptr)
    return "";
  // A variable in the path, as in `layers[i]`, need not have its value yet before the wrap.
  if (part->find([](const Syntax &node) { return node.kind == "Name"; }).size() != 1)
    return "";
  for (const std::string &root : {after.wrapper + ".module", after.wrapper, after.model})
    if (llvm::StringRef path = part->text(); !root.empty() && path.consume_front(root) &&
                                             (path.empty() || path[0] == '.' || path[0] == '['))
      return path.str() + (call->callee() == "train" ? ".train()" : ".requires_grad_(False)");
  return "";
}

/// Whether `statement` may use the model other than to build an optimizer from all of it.
bool mayUseModel(const Syntax &statement, const AfterWrap &after) {
  const auto uses = [&](const Syntax &node) {
    if (isNamed(node, after.wrapper) || isNamed(node, after.model))
      return node.parent->name != "parameters" || !goesToOptimizer(*node.parent->parent);
    // A function of the same file can reach the model through a variable that they share.
    const auto is_callee = [&](const Syntax &function) {
      return function.kind == "FunctionDef" && function.name == node.name;
    };
    return node.field == "func" && node.kind == "Name" &&
           !node.source->root().find(is_callee).empty();
  };
  return !statement.find(uses).empty();
}

/// Whether the model may be run once `loop` has ended. Saving it does not count.
bool runsModelAfter(const Syntax &loop, const AfterWrap &after) {
  const auto runs = [&](const Syntax &node) {
    return node.statement && node.begin >= loop.end && node.child("body") == nullptr &&
           mayUseModel(node, after) && !node.text().contains(".state_dict()");
  };
  return !after.scope->find(runs).empty();
}

/// Adds the freezing calls with which `block` starts to use the model. Returns false at the first
/// other use.
bool collectFreezingCalls(const Syntax &block, const AfterWrap &after, Lines &calls) {
  for (const Syntax *statement : block.children) {
    if (statement->end <= after.begin || isAmong(statement->kind, "ClassDef FunctionDef arg"))
      continue;
    // The wrap's own `if` has an `else` that a wrapped model never meets.
    if (block.begin < after.begin && statement->field == "orelse" &&
        block.child("orelse")->begin > after.begin)
      continue;
    if (const std::string call = freezingCall(*statement, after); !call.empty()) {
      calls.push_back(call);
      continue;
    }
    // A loop may run no times, so its body is certain only if nothing runs the model after it.
    const bool holds_wrap = statement->begin < after.begin;
    if (holds_wrap || statement->kind == "With" ||
        (statement->kind == "For" && !runsModelAfter(*statement, after))) {
      if (!collectFreezingCalls(*statement, after, calls))
        return false;
    } else if (mayUseModel(*statement, after) ||
               !statement
                    ->find([](const Syntax &node) { return isAmong(node.kind, "Break Continue"); })
                    .empty()) {
      return false;
    }
  }
  return true;
}

/// A line that could thaw a parameter, or that acts on whether one is frozen.
Doubt findThaw(const ProjectCode &code) {
  const auto found = code.find([](const Syntax &node) {
    return node.name == "'requires_grad'" ||
           (node.kind == "Attribute" && isAmong(node.name, "requires_grad requires_grad_") &&
            !isFreeze(node) && (isStored(node) || !ignoresFreezing(*node.child("value"))));
  });
  return found.empty() ? Doubt() : doubtAt(*found.front(), "sets or reads `requires_grad`");
}

/// A line on the way from `train()` to the freeze that could act otherwise in an extra, earlier
/// call: it counts the calls, or it tests something other than the module and its arguments.
Doubt findOutsideState(const Subject &subject, const Names &names) {
  for (const ParameterChange *change : subject.changes(ParameterChange::Kind::freeze, names)) {
    auto frames = subject.ownFrames(change->stack);
    while (!frames.empty() && frames.back()->function != "train")
      frames.pop_back();
    for (const Frame *frame : frames) {
      const Syntax *function =
          subject.at(frame, [](const Syntax &node) { return node.kind == "FunctionDef"; });
      if (function == nullptr || enclosingClass(*function) == nullptr)
        continue;
      Names locals{"enumerate", "isinstance", "len", "nn", "range", "super", "torch"};
      for (const Syntax *node :
           function->find([](const Syntax &node) { return node.kind == "arg" || isStored(node); }))
        locals.insert(node->name);
      const auto found = function->find([&](const Syntax &node) {
        return isAmong(node.kind, "AugAssign Global") ||
               (node.kind == "Name" && !locals.contains(node.name) && node.field != "annotation" &&
                node.parent->callee() != "isinstance" && node.parent->callee() != "super");
      });
      if (!found.empty())
        return doubtAt(*found.front(), "may act otherwise before the wrap");
    }
  }
  return std::nullopt;
}

} // namespace

SafeEdit repeatFreezeBeforeWrap(const Subject &subject, const Names &names) {
  const auto after = codeAfterWrap(subject);
  Lines calls;
  if (after)
    collectFreezingCalls(*after->scope, *after, calls);
  if (!after || calls.empty())
    return {.doubt = "another run may use the model before it freezes them, or not freeze them"};
  const ProjectCode &code = subject.projectCode();
  for (const Doubt &doubt : {findOutsideState(subject, names), findUnreadCode(code), findThaw(code),
                             findHandover(subject, {}, {after->model})})
    if (doubt)
      return {.doubt = *doubt};

  Proposal places;
  addBeforeWrap(places, subject, names, [&](const std::string &model, const Syntax &) {
    Lines lines;
    if (llvm::is_contained(calls, ".train()"))
      lines.emplace_back(kTrainFirstComment);
    for (const std::string &call : calls)
      lines.push_back(model + call);
    return lines;
  });
  if (places.ways.empty())
    return {.doubt = "there is no room for a line above the wrap"};
  return {places.ways.front()};
}

} // namespace ddplint
