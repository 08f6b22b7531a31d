#include "fix/idioms.h"

#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace ddplint {
namespace {

constexpr const char *kInitializers =
    "constant_ fill_ kaiming_normal_ kaiming_uniform_ normal_ ones_ orthogonal_ trunc_normal_ "
    "uniform_ xavier_normal_ xavier_uniform_ zero_ zeros_";
constexpr const char *kOptimizers = "Adadelta Adafactor Adagrad Adam AdamW Adamax NAdam RAdam "
                                    "RMSprop SGD SparseAdam clip_grad_norm_ clip_grad_value_";

bool isConstant(const Syntax *node, llvm::StringRef spelling) {
  return node != nullptr && node->kind == "Constant" && node->name == spelling;
}

/// As in `sum(p.numel() for p in model.parameters() if p.requires_grad)`.
bool filtersACount(const Syntax &test) {
  const Syntax *element = test.field == "ifs" ? test.parent->child("elt") : nullptr;
  return element != nullptr && element->callee() == "numel";
}

} // namespace

bool isAmong(llvm::StringRef word, llvm::StringRef words) {
  return llvm::is_contained(llvm::split(words, ' '), word);
}

bool isNamed(const Syntax &node, llvm::StringRef name) {
  return node.kind == "Name" && node.name == name;
}

bool isStored(const Syntax &node) {
  if (node.parent == nullptr)
    return false;
  if (isAmong(node.field, "target targets optional_vars"))
    return node.parent->kind != "AugAssign";
  return isAmong(node.parent->kind, "Tuple List Starred") && isStored(*node.parent);
}

const Syntax *valueAssignedTo(const Syntax &target) {
  const Syntax &parent = *target.parent;
  if (isAmong(parent.kind, "Assign AnnAssign"))
    return isStored(target) && parent.all("targets").size() <= 1 ? parent.child("value") : nullptr;
  const Syntax *values = parent.kind == "Tuple" ? valueAssignedTo(parent) : nullptr;
  if (values == nullptr || values->kind != "Tuple" ||
      values->children.size() != parent.children.size())
    return nullptr;
  return values->children[llvm::find(parent.children, &target) - parent.children.begin()];
}

const Syntax *enclosingClass(const Syntax &node) {
  const Syntax *outer = node.parent;
  while (outer != nullptr && outer->kind != "ClassDef")
    outer = outer->parent;
  return outer;
}

bool importsFrom(const Source &source, llvm::StringRef package, llvm::StringRef name) {
  const auto matches = [&](const Syntax &node) {
    return node.kind == "alias" && node.name == name &&
           startsWith(node.parent->text(), "from " + package.str());
  };
  return !source.root().find(matches).empty();
}

const Syntax &withoutMoves(const Syntax &expression) {
  const Syntax *receiver =
      isAmong(expression.callee(),
              "bfloat16 cpu cuda double eval float half requires_grad_ to train")
          ? expression.child("func")->child("value")
          : nullptr;
  return receiver != nullptr ? withoutMoves(*receiver) : expression;
}

bool makesTorchLayer(const Syntax &call) {
  const llvm::StringRef name = call.callee();
  if (name.empty() || llvm::toLower(name[0]) == name[0])
    return false;
  const Syntax *package = call.child("func")->child("value");
  return package != nullptr ? isAmong(package->text(), "nn torch.nn")
                            : importsFrom(*call.source, "torch.nn", name);
}

bool isFreeze(const Syntax &node) {
  if (node.kind != "Attribute")
    return false;
  if (node.name == "requires_grad")
    return isConstant(valueAssignedTo(node), "False");
  return node.name == "requires_grad_" && node.field == "func" &&
         isConstant(node.parent->child("args"), "False");
}

bool ignoresFreezing(const Syntax &use) {
  // The whole of `use.weight.data`.
  const Syntax *path = &use;
  while (path->field == "value" && isAmong(path->parent->kind, "Attribute Subscript")) {
    path = path->parent;
    if (isAmong(path->name, "device dtype grad ndim numel shape size"))
      return true;
  }
  const Syntax &parent = *path->parent;
  if (isStored(*path))
    return path == &use || isFreeze(*path);
  if (parent.kind == "Compare")
    return isConstant(parent.child("comparators"), "None");
  if (parent.kind != "Call")
    return path->name == "requires_grad" && filtersACount(*path);
  if (parent.callee() == "isinstance")
    return true;
  // `x.fill_(use)` passes a gradient on, unlike `use.fill_(0)` and `nn.init.zeros_(use)`.
  if (parent.callee() == "fill_" && path->field != "func")
    return false;
  // These return what they were given, so their result has to be dropped.
  return parent.parent->kind == "Expr" &&
         (isFreeze(*path) || isAmong(parent.callee(), kInitializers));
}

bool goesToOptimizer(const Syntax &call) {
  const Syntax *outer = call.parent;
  while (isAmong(outer->kind, "Dict List keyword") || outer->callee() == "list")
    outer = outer->parent;
  return isAmong(outer->callee(), kOptimizers);
}

} // namespace ddplint
