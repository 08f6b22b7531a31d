// Fixes for parameters and calls that DDP never gets to see.
#include "fix/proposal.h"
#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// How the file can say `torch.nn`; empty if it imports neither name.
std::string nnModule(const Source &source) {
  const auto imports = [&](llvm::StringRef name) {
    return !source.root()
                .find([&](const Syntax &node) {
                  return node.kind == "alias" &&
                         llvm::StringRef(node.name).split('.').first == name;
                })
                .empty();
  };
  return imports("nn") ? "nn" : imports("torch") ? "torch.nn" : "";
}

/// Puts the registering container around each value that the user's code assigns to `attribute`.
Splices wrapAssignments(const Subject &subject, llvm::StringRef attribute,
                        const std::string &type) {
  Splices splices;
  for (const Source *source : subject.sources())
    for (const Syntax *target : source->root().find([&](const Syntax &node) {
           return node.kind == "Attribute" && node.name == attribute &&
                  startsWith(node.field, "target") && node.parent->kind != "AugAssign";
         })) {
      const Syntax *value = target->parent->child("value");
      const std::string nn = nnModule(*source);
      if (value == nullptr || nn.empty() || value->kind == "Constant" ||
          (value->kind == "Call" && value->callee() != "list" && value->callee() != "dict"))
        continue;
      const bool bare_tuple = value->kind == "Tuple" && !startsWith(value->text(), "(");
      std::string text = bare_tuple ? "[" + value->text().str() + "]" : value->text().str();
      if (text == "[]" || text == "{}")
        text.clear();
      splices.push_back(replace(*value, (nn + ".").append(type).append("(" + text + ")")));
    }
  return splices;
}

/// Turns the step's `ddp.module` and `ddp` into `model`.
Splices renameWrapper(const Syntax &statement, const std::string &wrapper,
                      const std::string &model) {
  Splices splices;
  for (const Syntax *use : statement.find(
           [&](const Syntax &node) { return node.kind == "Name" && node.name == wrapper; })) {
    const bool unwraps = use->parent->kind == "Attribute" && use->parent->name == "module";
    splices.push_back(replace(unwraps ? *use->parent : *use, model));
  }
  return splices;
}

} // namespace

Proposal registerContainer(const Subject &subject, const Finding &finding) {
  Proposal proposal{{.name = "register-container",
                     .applicability = Fix::Applicability::unsafe,
                     .effect =
                         "they join parameters() and the state dict, so DDP averages them and "
                         "an optimizer built from the model trains them"}};
  Splices way;
  for (const llvm::StringRef name : parametersOf(finding)) {
    // Such as `encoder.layers[0].weight` or `scales['low']`.
    const auto [holder, rest] = name.split('[');
    const std::string attribute = holder.substr(holder.rfind('.') + 1).str();
    const std::string type = std::string(endsWith(rest, "]") ? "Parameter" : "Module") +
                             (startsWith(rest, "'") ? "Dict" : "List");
    proposal.fix.title = "hold them in an nn." + type;
    proposal.fix.snippet = ("self." + attribute).append(" = nn." + type + "(...)");
    merge(way, wrapAssignments(subject, attribute, type));
  }
  proposal.addWay(std::move(way));
  return proposal;
}

Proposal callWrapper(const Subject &subject, const Finding &finding) {
  Proposal proposal{{.name = "call-wrapper",
                     .title = "call the wrapper, not the module inside it",
                     .applicability = Fix::Applicability::unsafe,
                     .effect = "the gradients are averaged, at the cost of the all-reduce"}};
  const Syntax *call =
      subject.at(finding.location.place, [](const Syntax &node) { return node.kind == "Call"; });
  if (call == nullptr)
    return proposal;
  // A method other than forward has no counterpart on the wrapper.
  for (const Syntax *each : call->find([](const Syntax &node) { return node.kind == "Call"; })) {
    const Syntax &function = *each->child("func");
    const bool names_forward = function.kind == "Attribute" && function.name == "forward";
    const Syntax &module = names_forward ? *function.child("value") : function;
    if (module.kind == "Attribute" && module.name == "module")
      proposal.addWay({replace(function, module.child("value")->text().str())});
    else if (const auto [step, wrapper] = subject.stepFunction();
             module.kind == "Name" && step != nullptr && &scopeOf(*each) == step)
      proposal.addWay({replace(function, wrapper)});
  }
  return proposal;
}

Proposal changeBeforeWrap(const Subject &subject, const Finding &finding) {
  using Kind = ParameterChange::Kind;
  Proposal proposal{{.name = "change-before-wrap",
                     .title = "make this change before wrapping",
                     .applicability = Fix::Applicability::unsafe,
                     .effect = "it holds from the first step on, and new layers draw other initial "
                               "weights; the optimizer has to hold these parameters too"}};
  const auto step = subject.stepFunction();
  for (const Kind kind : {Kind::thaw, Kind::cast, Kind::replace, Kind::create})
    for (const ParameterChange *change : subject.changes(kind, parametersOf(finding)))
      for (const Frame *frame : subject.ownFrames(change->stack)) {
        const Syntax *statement = subject.at(frame, [&](const Syntax &node) {
          return node.statement && &scopeOf(node) == step.first && node.child("body") == nullptr;
        });
        if (statement == nullptr || statement->kind == "Return")
          continue;
        const auto write = [&](const std::string &model, const Syntax &) {
          return linesOf(*statement, renameWrapper(*statement, step.second, model));
        };
        addBeforeWrap(proposal, subject, parametersOf(finding), write, removeStatement(*statement));
      }
  return proposal;
}

} // namespace ddplint
