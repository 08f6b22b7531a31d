// Follows the model through the user's variables and functions, to the libraries that receive it.
// A name that holds the model in one place is taken to hold it in every file.
#include "fix/idioms.h"
#include "fix/reach.h"
#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// These return the model, a copy or a wrapper, and use none of its layers on their own.
constexpr const char *kModelWrappers = "DDP DataParallel DistributedDataParallel compile "
                                       "convert_sync_batchnorm deepcopy prepare unwrap_model";
/// These do the same whether or not a layer is frozen. What `getattr` and `vars` give out is for
/// findReflection to judge.
constexpr const char *kModelReaders =
    "Join Trainer  accumulate checkpoint fit format getattr hasattr id info isinstance "
    "len no_sync predict print repr save setattr str super test type validate vars";

class ModelFlow {
public:
  ModelFlow(const Subject &subject, const Names &classes, Names names)
      : classes_(classes), makers_(classes), holders_(std::move(names)),
        nodes_(subject.projectCode().find([](const Syntax &) { return true; })) {
    for (const Syntax *node : nodes_)
      if (node->kind == "FunctionDef") {
        const Syntax *owner = node->name == "__init__" ? enclosingClass(*node) : nullptr;
        functions_.emplace(owner != nullptr ? owner->name : node->name, node);
      }
    for (const Wrapper &wrapper : subject.graph.wrappers)
      if (const Syntax *call = subject.constructorCall(wrapper))
        wraps_.insert(call);
    holders_.insert({"module", subject.stepFunction().second});
    holders_.erase("");
    for (std::size_t known = 0; known != namesKnown();) {
      known = namesKnown();
      for (const Syntax *node : nodes_)
        follow(*node);
    }
  }

  const Syntax *firstHandover() const {
    const auto found = llvm::find_if(nodes_, [&](const Syntax *node) {
      return node->kind == "Call" && isGivenModel(*node) && !isUnderstood(*node);
    });
    return found != nodes_.end() ? *found : nullptr;
  }

private:
  std::size_t namesKnown() const { return classes_.size() + makers_.size() + holders_.size(); }

  bool wraps(const Syntax &call) const {
    return wraps_.contains(&call) || isAmong(call.callee(), kModelWrappers) ||
           (makesTorchLayer(call) && isAmong(call.callee(), "ModuleDict ModuleList Sequential"));
  }

  bool isUnderstood(const Syntax &call) const {
    const std::string callee = call.callee().str();
    // That Trainer leaves frozen parameters out of its optimizer.
    if (importsFrom(*call.source, "transformers", callee))
      return false;
    return wraps(call) || isAmong(callee, kModelReaders) || functions_.contains(callee);
  }

  bool isGivenModel(const Syntax &call) const {
    return llvm::any_of(call.children, [&](const Syntax *argument) {
      return argument->field != "func" && holdsModel(*argument);
    });
  }

  bool holdsModel(const Syntax &expression) const {
    const Syntax &node = withoutMoves(expression);
    if (isNamed(node, "self")) {
      const Syntax *owner = enclosingClass(node);
      return owner != nullptr && classes_.contains(owner->name);
    }
    if (isAmong(node.kind, "Name Attribute"))
      return holders_.contains(node.name);
    if (node.kind == "Call")
      return makers_.contains(node.callee().str()) || wraps_.contains(&node) ||
             (wraps(node) && isGivenModel(node));
    return isAmong(node.kind, "BoolOp Dict DictComp GeneratorExp IfExp List ListComp Starred "
                              "Subscript Tuple keyword") &&
           llvm::any_of(node.children, [&](const Syntax *part) {
             return isAmong(part->field, "body elt elts orelse value values") && holdsModel(*part);
           });
  }

  void addHolder(const Syntax &target) {
    if (isAmong(target.kind, "Name Attribute arg")) {
      if (target.name != "self")
        holders_.insert(target.name);
      // A module that holds the model is as good as the model.
      const Syntax *owner = startsWith(target.text(), "self.") ? enclosingClass(target) : nullptr;
      if (owner != nullptr && owner->child("bases") != nullptr) {
        classes_.insert(owner->name);
        makers_.insert(owner->name);
      }
      return;
    }
    for (const Syntax *part : target.children)
      if (part->field != "slice")
        addHolder(*part);
  }

  void followArguments(const Syntax &call, const Syntax &function) {
    auto parameters = function.all("args");
    if (!parameters.empty() && parameters.front()->name == "self")
      parameters.erase(parameters.begin());
    const auto arguments = call.all("args");
    for (std::size_t index = 0; index < arguments.size(); ++index)
      if (const Syntax *parameter =
              index < parameters.size() ? parameters[index] : function.child("vararg");
          parameter != nullptr && holdsModel(*arguments[index]))
        addHolder(*parameter);
    for (const Syntax *keyword : call.all("keywords"))
      if (!keyword->name.empty() && holdsModel(*keyword))
        holders_.insert(keyword->name);
  }

  void follow(const Syntax &node) {
    if (node.kind == "Call") {
      const auto [first, last] = functions_.equal_range(node.callee().str());
      for (const auto &[name, function] : llvm::make_range(first, last))
        followArguments(node, *function);
      // What is wrapped is the model, however it was built.
      if (const Syntax *model = node.child("args"); model != nullptr && wraps_.contains(&node))
        if (const Syntax &inner = withoutMoves(*model); inner.kind != "Call")
          addHolder(inner);
    } else if (node.kind == "Return" && node.enclosingFunction() != nullptr) {
      if (const Syntax *value = node.child("value"); value != nullptr && holdsModel(*value))
        makers_.insert(node.enclosingFunction()->name);
    } else if (isAmong(node.kind, "Name Attribute Subscript") && isStored(node)) {
      if (const Syntax *value = originOf(node); value != nullptr && holdsModel(*value))
        addHolder(node);
    }
  }

  /// The expression that the value of `target` comes from, or is a part of.
  static const Syntax *originOf(const Syntax &target) {
    if (const Syntax *value = valueAssignedTo(target))
      return value;
    if (isStored(*target.parent)) {
      // `model, loader = accelerator.prepare(model, loader)` returns its arguments in order.
      const Syntax *whole = originOf(*target.parent);
      if (whole != nullptr && whole->callee() == "prepare")
        for (const auto [name, argument] : llvm::zip(target.parent->children, whole->all("args")))
          if (name == &target)
            return argument;
      return whole;
    }
    const Syntax *iterated = target.parent->child("iter");
    return iterated != nullptr ? iterated : target.parent->child("value");
  }

  Names classes_; ///< Those whose instances are the model, or hold it.
  Names makers_;  ///< The classes and functions that return the model.
  Names holders_; ///< The variables and attributes that hold it.
  std::vector<const Syntax *> nodes_;
  std::multimap<std::string, const Syntax *> functions_; ///< An `__init__` goes by its class.
  std::set<const Syntax *> wraps_;                       ///< The calls of DDP's constructor.
};

} // namespace

Doubt findHandover(const Subject &subject, const Names &classes, const Names &names) {
  const Syntax *call = ModelFlow(subject, classes, names).firstHandover();
  return call == nullptr
             ? Doubt()
             : doubtAt(*call, "may hand the model to `" + call->child("func")->text().str() + "`");
}

} // namespace ddplint
