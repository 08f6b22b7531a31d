// Finds the places where the user's code holds the model before DDP does.
#include "fix/proposal.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

using Writer = llvm::function_ref<Lines(const std::string &, const Syntax &)>;

bool isPlainName(const Syntax &node) {
  return node.kind == "Name" || (node.kind == "Attribute" && isPlainName(*node.child("value")));
}

Lines assignment(const std::string &names, const Syntax &value) {
  Lines lines = linesOf(value);
  // Outside a call's own parentheses, a line break is legal only inside new ones.
  const Syntax *function = value.child("func");
  if (lines.size() > 1 && (function == nullptr || function->last_line != value.line)) {
    for (std::string &line : lines)
      line.insert(0, "\t");
    lines.insert(lines.begin(), "(");
    lines.emplace_back(")");
  }
  lines.front().insert(0, names + " = ");
  return lines;
}

std::string nameForModel(const Syntax &place) {
  for (const char *name : {"model", "net"})
    if (freshName(place, name) == name)
      return name;
  return freshName(place, "model");
}

/// Inserts the lines from `write` above the statement that holds `value`, which is the model, or
/// with `is_pair` the model and the step. A value without a name is first assigned to a variable.
/// That assignment is a splice of its own, so that the fixes for several findings can share it.
Splices insertAbove(const Syntax &value, bool is_pair, Writer write) {
  const Syntax &statement = *value.enclosingStatement();
  if (!is_pair && isPlainName(value))
    return insertBefore(statement, write(value.text().str(), statement)).value_or(Splices{});

  const std::string model = nameForModel(statement);
  const std::string names = is_pair ? model + ", " + freshName(statement, "step") : model;
  Lines lines = assignment(names, value);
  auto splices = insertBefore(statement, lines);
  if (!splices)
    return {};
  if (!merge(*splices, insertBefore(statement, write(model, statement)).value_or(Splices{}))) {
    llvm::append_range(lines, write(model, statement));
    splices = insertBefore(statement, lines);
  }
  Splices result = splices.value_or(Splices{});
  result.push_back(replace(value, names));
  return result;
}

/// The arguments of `call` that may be a model. Trying each edit shows which one is.
std::vector<const Syntax *> modelArguments(const Syntax &call) {
  for (const char *name : {"module", "model"})
    if (const Syntax *keyword = call.keyword(name))
      return {keyword->child("value")};
  auto arguments = call.all("args");
  llvm::erase_if(arguments, [](const Syntax *argument) {
    const llvm::StringRef name = argument->kind == "Call" ? argument->callee() : argument->name;
    return (argument->kind != "Call" && !isPlainName(*argument)) ||
           llvm::any_of(std::array{"optim", "loader", "sched", "data", "args"},
                        [&](const char *word) { return name.contains_insensitive(word); });
  });
  return arguments;
}

/// What `call` hands to a framework: as in `trainer.fit(model)`, or as in `trainer.train()` after
/// `trainer = Trainer(model)`.
std::vector<const Syntax *> modelsHandedOver(const Syntax &call) {
  auto models = modelArguments(call);
  const Syntax *receiver = call.child("func")->child("value");
  if (!models.empty() || receiver == nullptr)
    return models;
  if (receiver->kind == "Call")
    return modelArguments(*receiver);
  for (const Syntax *assignment : scopeOf(call).find([&](const Syntax &node) {
         return node.kind == "Assign" && node.end <= call.begin &&
                node.child("targets")->text() == receiver->text();
       }))
    llvm::append_range(models, modelArguments(*assignment->child("value")));
  return models;
}

/// The `__init__` of the wrapped model's class, where the user wrote one.
const Syntax *modelInit(const Subject &subject, const Wrapper &wrapper) {
  for (const Execution &execution : subject.graph.executions)
    for (const Read &read : execution.reads) {
      if (!llvm::is_contained(wrapper.parameters, read.parameter))
        continue;
      const auto frames = subject.ownFrames(read.stack);
      const auto outermost = std::find_if(frames.rbegin(), frames.rend(), [](const Frame *frame) {
        return frame->function == "forward" || frame->function == "training_step";
      });
      const Syntax *model = subject.at(outermost != frames.rend() ? *outermost : nullptr,
                                       [](const Syntax &node) { return node.kind == "ClassDef"; });
      if (model != nullptr)
        for (const Syntax *method : model->all("body"))
          if (method->kind == "FunctionDef" && method->name == "__init__")
            return method;
    }
  return nullptr;
}

} // namespace

void addBeforeWrap(Proposal &proposal, const Subject &subject, const Names &names, Writer write,
                   const Splices &also) {
  const auto add = [&](Splices way) {
    if (!way.empty() && merge(way, also))
      proposal.addWay(std::move(way));
  };
  for (const Wrapper *wrapper : subject.wrappersOf(names)) {
    if (const Syntax *call = subject.constructorCall(*wrapper)) {
      const Syntax *keyword = call->keyword("module");
      if (const Syntax *model = keyword != nullptr ? keyword->child("value") : call->child("args"))
        add(insertAbove(*model, false, write));
    } else if (const Syntax *handover = subject.wrappingCall(*wrapper)) {
      for (const Syntax *model : modelsHandedOver(*handover))
        add(insertAbove(*model, false, write));
      if (const Syntax *init = modelInit(subject, *wrapper); init && init->child("args"))
        add(insertAfter(*init->all("body").back(), write(init->child("args")->name, *init)));
    } else if (const Syntax *job = subject.jobFunction()) {
      // Trying an edit at each `return` shows which one the job takes.
      const auto returns = returnsOf(*job);
      for (const Syntax *statement : llvm::reverse(returns)) {
        const Syntax &value = *statement->child("value");
        const Syntax *model = value.child("elts");
        add(insertAbove(model != nullptr ? *model : value, model == nullptr, write));
      }
    }
  }
}

} // namespace ddplint
