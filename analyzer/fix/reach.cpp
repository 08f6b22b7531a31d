#include "fix/reach.h"

#include "fix/idioms.h"
#include "report/text.h"
#include "support/affixes.h"
#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace ddplint {
namespace {

/// Methods and fields through which a module gives out its parts without being told their names.
constexpr const char *kWalkers =
    "__dict__ __getattr__ __getattribute__ _modules _parameters apply children get_parameter "
    "get_submodule modules named_children named_modules named_parameters parameters";
/// Functions that can reach an attribute of any object.
constexpr const char *kReflectors = "attrgetter eval exec getmembers methodcaller";

/// Whether `node` is `self` in a class that cannot be one of `family`.
bool isAnotherClassSelf(const Syntax &node, const Names &family) {
  const Syntax *owner = isNamed(node, "self") ? enclosingClass(node) : nullptr;
  return owner != nullptr && !family.contains(owner->name) && owner->child("bases") != nullptr &&
         llvm::all_of(owner->all("bases"),
                      [](const Syntax *base) { return base->name == "Module"; });
}

/// Whether `node` is a string such as "encoder.head" for the attribute `head`. Prose is not.
bool spellsAttribute(const Syntax &node, llvm::StringRef attribute) {
  const llvm::StringRef text = llvm::StringRef(node.name).trim('\'');
  return node.kind == "Constant" && llvm::is_contained(llvm::split(text, '.'), attribute);
}

bool mayContain(const std::string &path, llvm::StringRef word) {
  try {
    return llvm::StringRef(readFile(path)).contains(word);
  } catch (const InputError &) {
    return true;
  }
}

/// Whether every use of the variables in `targets` under `scope` does the same on a frozen layer.
bool usesIgnoreFreezing(const Syntax &scope, const std::vector<const Syntax *> &targets) {
  Names variables;
  for (const Syntax *target : targets)
    for (const Syntax *node : target->find([](const Syntax &) { return true; })) {
      if (isAmong(node->kind, "Attribute Subscript"))
        return false;
      variables.insert(node->name);
    }
  const auto matters = [&](const Syntax &node) {
    return node.kind == "Name" && variables.contains(node.name) && !ignoresFreezing(node);
  };
  return scope.find(matters).empty();
}

/// Whether `call` of a walker only initializes, counts or optimizes what it finds.
bool walksHarmlessly(const Syntax &call) {
  if (call.callee() == "apply") {
    const Syntax *visitor = call.child("args");
    const auto functions = call.source->root().find([&](const Syntax &node) {
      return visitor != nullptr && node.kind == "FunctionDef" && node.name == visitor->name;
    });
    return functions.size() == 1 && functions[0]->child("args") != nullptr &&
           usesIgnoreFreezing(*functions[0], {functions[0]->all("args").back()});
  }
  // A `for` statement's variable outlives the loop, while a comprehension's does not.
  if (call.field == "iter") {
    auto targets = call.parent->all("target");
    if (startsWith(call.callee(), "named_") && targets.size() == 1 &&
        targets[0]->children.size() == 2)
      targets = {targets[0]->children[1]}; // The first of the pair is only a name.
    return usesIgnoreFreezing(call.parent->statement ? scopeOf(call) : *call.parent, targets);
  }
  return goesToOptimizer(call) ||
         (call.parent->callee() == "next" && ignoresFreezing(*call.parent));
}

/// Whether `object` is known to be no model: a package, a class or the command line's arguments.
bool isNoModel(const Syntax &object) {
  if (object.kind == "Attribute")
    return startsWith(object.text(), "torch.");
  if (object.kind != "Name")
    return false;
  const auto bindings = object.source->root().find([&](const Syntax &node) {
    return node.name == object.name &&
           (isAmong(node.kind, "alias arg ClassDef") || (node.kind == "Name" && isStored(node)));
  });
  return !bindings.empty() && llvm::all_of(bindings, [](const Syntax *binding) {
    if (binding->kind == "alias")
      return binding->parent->kind == "Import" ||
             importsFrom(*binding->source, "torch", binding->name);
    const Syntax *value = valueAssignedTo(*binding);
    return binding->kind == "ClassDef" || (value != nullptr && value->callee() == "parse_args");
  });
}

bool mayReflect(const Syntax &node) {
  if (node.kind == "Attribute" && isAmong(node.name, kWalkers)) {
    // In `nn.Module.children(model)`, the object is the argument.
    const Syntax &object = *node.child("value");
    return (object.name == "Module" || !isNoModel(object)) &&
           (node.field != "func" || !walksHarmlessly(*node.parent));
  }
  if (isNamed(node, "vars") || (node.name == "getattr" && isAmong(node.kind, "Name Attribute"))) {
    const auto arguments = node.parent->all("args");
    if (node.field != "func" || arguments.empty())
      return true;
    const bool literal = arguments.size() > 1 && arguments[1]->kind == "Constant" &&
                         !isAmong(llvm::StringRef(arguments[1]->name).trim('\''), kWalkers);
    return !literal && !isNoModel(*arguments[0]);
  }
  // An optimizer's groups, and a state dict that keeps its variables, hold the parameters too.
  if ((node.field == "slice" && node.name == "'params'") ||
      (node.kind == "keyword" && node.name == "keep_vars"))
    return true;
  const bool is_eval_method = node.kind == "Attribute" && node.name == "eval";
  return node.field == "func" && isAmong(node.name, kReflectors) && !is_eval_method;
}

} // namespace

std::string doubtAt(const Syntax &node, const std::string &what) {
  return shortPath({.file = node.source->path}) + ":" + std::to_string(node.line) + " " + what;
}

Doubt findUnreadCode(const ProjectCode &code) {
  if (!code.complete)
    return "not all of the project's folder could be searched";
  if (!code.unparsed.empty())
    return shortPath({.file = code.unparsed.front()}) + " may use the model, and cannot be parsed";
  return std::nullopt;
}

Doubt findMention(const Syntax &scope, const std::string &attribute, const Names &family) {
  const auto found = scope.find([&](const Syntax &node) {
    if (node.kind == "Attribute")
      return node.name == attribute && !ignoresFreezing(node) &&
             !isAnotherClassSelf(*node.child("value"), family);
    return spellsAttribute(node, attribute) && node.parent->callee() == "getattr";
  });
  return found.empty() ? Doubt() : doubtAt(*found.front(), "names `" + attribute + "`");
}

Doubt findMention(const Subject &subject, const std::string &attribute, const Names &family) {
  const ProjectCode &code = subject.projectCode();
  for (const Source *source : code.linked)
    if (Doubt doubt = findMention(source->root(), attribute, family))
      return doubt;
  const auto strings =
      code.find([&](const Syntax &node) { return spellsAttribute(node, attribute); });
  if (!strings.empty())
    return doubtAt(*strings.front(), "names `" + attribute + "`");
  for (const std::string &path : code.others) {
    // Parsing starts a process, so only files that hold the word are parsed.
    if (!mayContain(path, attribute))
      continue;
    const Source *source = subject.source(path);
    if (source == nullptr)
      return shortPath({.file = path}) + " may name `" + attribute + "`";
    if (Doubt doubt = findMention(source->root(), attribute, family))
      return doubt;
  }
  return std::nullopt;
}

Doubt findReflection(const Subject &subject, const std::string &layer) {
  const auto found = subject.projectCode().find(mayReflect);
  return found.empty() ? Doubt()
                       : doubtAt(*found.front(), "may reach `" + layer + "` without naming it");
}

} // namespace ddplint
