// A layer is dead if no source could ever use it. That takes an attribute on the way from the model
// to the layer, such as `spare` in `encoder.spare.weight`, for which all of this holds:
//
// - the user's code assigns it an object that it creates on the spot, so there is no other way in;
// - its owner's class is the user's own, so no library method knows the attribute;
// - no line names it, comes upon it without naming it, or hands the model to unknown code.
#include "fix/idioms.h"
#include "fix/safe_freeze.h"
#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace ddplint {
namespace {

/// Base classes and layers whose methods never look at an attribute that the user adds.
constexpr const char *kPlainBases = "ABC LightningModule Module object";
constexpr const char *kPlainLayers = "Conv1d Conv2d Conv3d Embedding LayerNorm Linear Module";
constexpr const char *kTorchContainers =
    "ModuleDict ModuleList ParameterDict ParameterList Sequential";
/// Other classes of `torch.nn` that keep a module which they are given.
constexpr const char *kTorchKeepers =
    "DataParallel Transformer TransformerDecoder TransformerEncoder";
/// Frameworks that build the optimizer themselves, from the parameters that require grad.
constexpr const char *kFilteringFrameworks = "detectron2 fairseq mmcv mmengine transformers";
/// How deep the user's classes are followed into each other, since one may create itself.
constexpr int kMaxNesting = 8;

bool mayBeNone(const Syntax &value) {
  const Syntax *function = value.enclosingFunction();
  return value.kind == "Name" && function != nullptr &&
         llvm::any_of(function->children, [](const Syntax *child) {
           return endsWith(child->field, "defaults") && child->name == "None";
         });
}

std::vector<const Syntax *> attributesOfSelf(const Syntax &method) {
  return method.find([](const Syntax &node) {
    return node.kind == "Attribute" && isNamed(*node.child("value"), "self");
  });
}

/// Whether `init` may let `self`, a method or a layer out, as by registering a hook elsewhere.
bool leaksSelf(const Syntax &init) {
  Names settings; // As in `self.width = width`.
  for (const Syntax *attribute : attributesOfSelf(init))
    if (const Syntax *value = valueAssignedTo(*attribute); value && value->kind != "Call")
      settings.insert(attribute->name);
  const auto leaks = [&](const Syntax &node) {
    if (!isNamed(node, "self"))
      return node.kind == "Return";
    const Syntax &use = *node.parent;
    if (use.kind != "Attribute")
      return use.callee() != "super";
    return use.name != "register_buffer" && !settings.contains(use.name) && !ignoresFreezing(use);
  };
  return !init.find(leaks).empty();
}

/// The `__init__` of the user's module that `call` makes, if nothing else gets hold of that module.
const Syntax *privateInit(const ProjectCode &code, const Syntax &call) {
  const auto classes = code.classesNamed(call.callee());
  if (classes.size() != 1 || classes[0]->all("bases").size() != 1 ||
      classes[0]->child("bases")->name != "Module" || classes[0]->child("decorator_list"))
    return nullptr;
  for (const Syntax *method : classes[0]->all("body"))
    if (method->kind == "FunctionDef" && method->name == "__init__")
      return leaksSelf(*method) ? nullptr : method;
  return nullptr;
}

/// Whether `expression` creates a layer, or layers, that share nothing with any other.
bool isUnshared(const ProjectCode &code, const Syntax &expression, int depth = 0) {
  const Syntax &node = withoutMoves(expression);
  const auto all_unshared = [&](const char *fields) {
    return llvm::all_of(node.children, [&](const Syntax *part) {
      return !isAmong(part->field, fields) || isUnshared(code, *part, depth);
    });
  };
  if (isAmong(node.kind, "Dict DictComp GeneratorExp List ListComp Starred Tuple keyword"))
    return all_unshared("elt elts value values");
  if (node.callee() == "deepcopy")
    return node.children.size() == 2 && !mayBeNone(*node.children[1]);
  if (makesTorchLayer(node))
    return isAmong(node.callee(), kTorchContainers) ? all_unshared("args keywords")
                                                    : !isAmong(node.callee(), kTorchKeepers);
  const Syntax *init = depth < kMaxNesting ? privateInit(code, node) : nullptr;
  return init != nullptr && llvm::all_of(attributesOfSelf(*init), [&](const Syntax *attribute) {
           const Syntax *value = valueAssignedTo(*attribute);
           return !isStored(*attribute) ||
                  (value && (value->kind == "Constant" || isUnshared(code, *value, depth + 1)));
         });
}

/// What to freeze of the object that `value` creates, to freeze its parameter `rest`: "" for all
/// of it, or a suffix such as ".norm". Nothing if that part may be shared or missing.
std::optional<std::string> unsharedPart(const ProjectCode &code, const Syntax &value,
                                        llvm::StringRef rest) {
  if (isUnshared(code, value))
    return "";
  const Syntax *init = privateInit(code, withoutMoves(value));
  if (init == nullptr)
    return std::nullopt;
  const auto step = rest.split('.');
  auto stores = attributesOfSelf(*init);
  llvm::erase_if(stores,
                 [&](const Syntax *each) { return each->name != step.first || !isStored(*each); });
  const Syntax *inner = stores.size() == 1 && stores[0]->enclosingStatement()->parent == init
                            ? valueAssignedTo(*stores[0])
                            : nullptr;
  const auto suffix = inner != nullptr ? unsharedPart(code, *inner, step.second) : std::nullopt;
  return suffix ? std::optional("." + step.first.str() + *suffix) : std::nullopt;
}

/// The target of the assignment that put the layer with this dotted name into its owner, or null.
const Syntax *definitionOf(const Subject &subject, llvm::StringRef layer) {
  const auto attribute = llvm::find_if(subject.graph.attributes,
                                       [&](const Attribute &each) { return each.name == layer; });
  if (attribute == subject.graph.attributes.end())
    return nullptr;
  return subject.at(siteOf(subject.graph, attribute->defined_at), [&](const Syntax &node) {
    return node.kind == "Attribute" && node.name == layer.substr(layer.rfind('.') + 1) &&
           node.child("value")->kind == "Name" && valueAssignedTo(node) != nullptr;
  });
}

/// The name of the class whose instance gets the attribute `target`; empty if that is not certain.
/// One of torch's plain layers counts as a "Module".
std::string ownerClassOf(const Syntax &target) {
  const Syntax &owner = *target.child("value");
  if (const Syntax *type = enclosingClass(target); type != nullptr && owner.name == "self")
    return type->name;
  // A later `model = DDP(model)` does not count, unless a loop leads back from it.
  const bool in_loop = isAmong(target.enclosingStatement()->parent->kind, "For While");
  const auto bindings = scopeOf(target).find([&](const Syntax &node) {
    return node.name == owner.name && (in_loop || node.begin < target.begin) &&
           (node.kind == "arg" || (node.kind == "Name" && isStored(node)));
  });
  const Syntax *value = bindings.size() == 1 ? valueAssignedTo(*bindings[0]) : nullptr;
  if (value == nullptr)
    return "";
  const Syntax &call = withoutMoves(*value);
  if (!makesTorchLayer(call))
    return call.callee().str();
  return isAmong(call.callee(), kPlainLayers) && !isAmong(target.name, "bias weight") ? "Module"
                                                                                      : "";
}

/// `name` with the classes that share instances with it: its bases, its subclasses and theirs.
Names familyOf(const ProjectCode &code, const std::string &name) {
  if (isAmong(name, kPlainBases))
    return {};
  Names family{name};
  const auto bases = code.find(
      [](const Syntax &node) { return node.field == "bases" && !isAmong(node.name, kPlainBases); });
  for (std::size_t known = 0; known != family.size();) {
    known = family.size();
    for (const Syntax *base : bases)
      if (family.contains(base->name) || family.contains(base->parent->name))
        family.insert({base->name, base->parent->name});
  }
  return family;
}

/// Set if a class of `family` is not in the project, or has its name only from an `import ... as`.
Doubt findForeignClass(const ProjectCode &code, const Names &family, const std::string &layer) {
  for (const std::string &name : family) {
    const auto classes = code.classesNamed(name);
    // As in `class ResNet(torchvision.models.ResNet)`.
    const auto extends_namesake = [](const Syntax *type) {
      return llvm::any_of(type->all("bases"),
                          [&](const Syntax *base) { return base->name == type->name; });
    };
    if (classes.empty() || llvm::any_of(classes, extends_namesake))
      return ("code that `" + name).append("` brings with it may use `" + layer + "`");
  }
  return std::nullopt;
}

/// Set if any source could use the attribute that `target` defines.
Doubt findUse(const Subject &subject, const Syntax &target, const std::string &layer) {
  const std::string owner = ownerClassOf(target);
  if (owner.empty())
    return doubtAt(target, "adds `" + target.name + "` to a module whose own code may use it");
  // Most layers are named in their own file, which spares reading the project.
  if (Doubt doubt = findMention(target.source->root(), target.name, {owner}))
    return doubt;
  const ProjectCode &code = subject.projectCode();
  Names classes = familyOf(code, owner);
  for (const Doubt &doubt :
       {findMention(subject, target.name, classes), findUnreadCode(code),
        findForeignClass(code, classes, layer), findReflection(subject, layer)})
    if (doubt)
      return doubt;

  Names holders;
  if (const std::string &variable = target.child("value")->name; variable != "self")
    holders.insert(variable);
  for (std::size_t end = layer.find('.'); end != std::string::npos;
       end = layer.find('.', end + 1)) {
    const llvm::StringRef above = llvm::StringRef(layer).take_front(end);
    holders.insert(above.substr(above.rfind('.') + 1).str());
    if (const Syntax *definition = definitionOf(subject, above))
      classes.merge(familyOf(code, ownerClassOf(*definition)));
  }
  return findHandover(subject, classes, holders);
}

class DeadLayers {
public:
  explicit DeadLayers(const Subject &subject) : subject_(subject) {}

  /// Tries each attribute on the way to the parameter, and keeps the innermost one's doubt.
  SafeEdit freeze(const std::string &parameter) {
    std::string doubt = "a library or a container holds `" + parameter + "`, and may use it";
    for (std::size_t end = 0; end != std::string::npos;) {
      end = parameter.find('.', end + 1);
      const std::string layer = parameter.substr(0, end);
      const Syntax *target = definitionOf(subject_, layer);
      if (target == nullptr)
        continue;
      const auto [use, added] = uses_.try_emplace(layer);
      if (added)
        use->second = findUse(subject_, *target, layer).value_or("");
      if (doubt = use->second; !doubt.empty())
        continue;
      const auto part = unsharedPart(subject_.projectCode(), *valueAssignedTo(*target),
                                     llvm::StringRef(parameter).substr(layer.size() + 1));
      if (!part) {
        doubt = doubtAt(*target, "may share `" + target->name + "` with other code");
        continue;
      }
      Splices edit = insertAfter(*target->enclosingStatement(),
                                 {target->text().str() + *part + ".requires_grad_(False)"});
      if (!edit.empty())
        return {std::move(edit)};
      doubt = doubtAt(*target, "leaves no room for a line below it");
    }
    return {.doubt = doubt};
  }

private:
  const Subject &subject_;
  std::map<std::string, std::string> uses_; ///< By layer: what findUse said.
};

} // namespace

SafeEdit freezeDeadLayers(const Subject &subject, const Names &names) {
  DeadLayers layers(subject);
  Splices splices;
  for (const std::string &name : names) {
    SafeEdit edit = layers.freeze(name);
    if (edit.splices.empty())
      return edit;
    merge(splices, edit.splices);
  }
  for (const Wrapper *wrapper : subject.wrappersOf(names))
    for (const std::string &package : wrapper->built_by)
      if (isAmong(package, kFilteringFrameworks))
        return {.doubt = package + " leaves frozen parameters out of its optimizer, so a saved "
                                   "optimizer state would no longer load"};
  return {splices};
}

} // namespace ddplint
