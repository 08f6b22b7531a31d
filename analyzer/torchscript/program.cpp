#include "torchscript/program.h"

#include "support/error.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringSwitch.h>
#include <nlohmann/json.hpp>

namespace ddplint::torchscript {

using nlohmann::json;

namespace {

/// The reader leaves out what is empty.
template <class Field> void take(const json &from, const char *name, Field &field) {
  if (const auto found = from.find(name); found != from.end())
    found->get_to(field);
}

/// JSON has no infinity, so the reader spells it as text.
double toNumber(const json &from) {
  return from.is_string() ? std::strtod(from.get<std::string>().c_str(), nullptr)
                          : from.get<double>();
}

} // namespace

static void from_json(const json &from, Type &type) {
  using enum Type::Kind;
  type.kind = llvm::StringSwitch<Type::Kind>(from.at("kind").get<std::string>())
                  .Case("TensorType", tensor)
                  .Case("BoolType", boolean)
                  .Case("IntType", integer)
                  .Case("SymIntType", integer)
                  .Case("FloatType", real)
                  .Case("NumberType", real)
                  .Case("StringType", text)
                  .Case("NoneType", none)
                  .Case("OptionalType", optional)
                  .Case("UnionType", either)
                  .Case("ListType", list)
                  .Case("TupleType", tuple)
                  .Case("DictType", dict)
                  .Case("ClassType", object)
                  .Default(other);
  take(from, "name", type.name);
  take(from, "contained", type.contained);
  take(from, "fields", type.fields);
  take(from, "methods", type.methods);
}

static void from_json(const json &from, Constant &constant) {
  using enum Constant::Kind;
  constant.kind = llvm::StringSwitch<Constant::Kind>(from.at("kind").get<std::string>())
                      .Case("none", none)
                      .Case("number", number)
                      .Case("text", text)
                      .Case("enumerator", enumerator)
                      .Case("tensor", tensor)
                      .Case("object", object)
                      .Case("list", list)
                      .Case("tuple", tuple)
                      .Case("dict", dict)
                      .Default(other);
  if (constant.kind == number)
    constant.number = toNumber(from.at("number"));
  take(from, "text", constant.text);
  take(from, "index", constant.index);
  take(from, "items", constant.items);
}

static void from_json(const json &from, StoredTensor &tensor) {
  take(from, "dtype", tensor.dtype);
  take(from, "sizes", tensor.sizes);
  take(from, "requires_grad", tensor.requires_grad);
  for (const json &element : from.value("elements", json::array()))
    tensor.elements.push_back(toNumber(element));
}

static void from_json(const json &from, StoredObject::Slot &slot) {
  using enum StoredObject::Role;
  const std::string role = from.at("role");
  slot.role = role == "parameter" ? parameter : role == "buffer" ? buffer : attribute;
  take(from, "value", slot.value);
}

static void from_json(const json &from, StoredObject &object) {
  take(from, "type", object.type);
  take(from, "module", object.module);
  take(from, "slots", object.slots);
}

static void from_json(const json &from, Argument &argument) {
  take(from, "name", argument.name);
  take(from, "aliased", argument.aliased);
  take(from, "written", argument.written);
  take(from, "default", argument.fallback);
}

static void from_json(const json &from, Schema &schema) {
  take(from, "arguments", schema.arguments);
  take(from, "returns", schema.returns);
}

static void from_json(const json &from, Site &site) {
  take(from, "file", site.file);
  take(from, "line", site.line);
  take(from, "column", site.column);
  take(from, "length", site.length);
  take(from, "text", site.text);
  take(from, "traceback", site.traceback);
}

static void from_json(const json &from, Block &block);

static void from_json(const json &from, Instruction &instruction) {
  take(from, "kind", instruction.kind);
  take(from, "inputs", instruction.inputs);
  take(from, "outputs", instruction.outputs);
  take(from, "blocks", instruction.blocks);
  take(from, "name", instruction.name);
  take(from, "value", instruction.value);
  take(from, "function", instruction.function);
  take(from, "schema", instruction.schema);
  take(from, "site", instruction.site);
  take(from, "types", instruction.types);
}

static void from_json(const json &from, Block &block) {
  take(from, "inputs", block.inputs);
  take(from, "nodes", block.instructions);
  // Subscripts and properties have no line of their own, so they borrow that of what follows.
  Id next = kNone;
  for (Instruction &instruction : llvm::reverse(block.instructions))
    next = instruction.site = instruction.site == kNone ? next : instruction.site;
  take(from, "outputs", block.outputs);
}

static void from_json(const json &from, Function &function) {
  take(from, "name", function.name);
  take(from, "native", function.native);
  take(from, "arguments", function.arguments);
  take(from, "types", function.types);
  take(from, "body", function.body);
  take(from, "returns_at", function.returns_at);
  take(from, "no_grad_at", function.no_grad_at);
  for (Instruction &instruction : function.body.instructions)
    if (instruction.site == kNone)
      instruction.site = function.returns_at;
}

Program parseProgram(std::string_view text) {
  try {
    const json from = json::parse(text);
    Program program;
    program.root = from.at("root").at("index");
    take(from, "torch", program.torch_version);
    take(from, "hooks", program.hooks);
    take(from, "types", program.types);
    take(from, "tensors", program.tensors);
    take(from, "objects", program.objects);
    take(from, "schemas", program.schemas);
    take(from, "sites", program.sites);
    take(from, "functions", program.functions);
    return program;
  } catch (const json::exception &error) {
    throw InputError(std::string("cannot understand the archive's contents: ") + error.what());
  }
}

Id Program::method(Id type, std::string_view name) const {
  for (const Id function : types[type].methods)
    if (functions[function].name == name)
      return function;
  return kNone;
}

Id Program::slot(Id type, std::string_view name) const {
  const auto &fields = types[type].fields;
  const auto found = std::find(fields.begin(), fields.end(), name);
  return found == fields.end() ? kNone : static_cast<Id>(found - fields.begin());
}

namespace {

struct MemberLister {
  const Program &program;
  std::vector<Member> members;
  llvm::DenseSet<Id> modules, tensors;

  void addTensors(const Constant &value, Member member) {
    if (value.kind == Constant::Kind::tensor && tensors.insert(value.index).second) {
      member.tensor = value.index;
      members.push_back(member);
    }
    for (std::size_t index = 0; index < value.items.size(); ++index)
      addTensors(value.items[index],
                 {member.name + "[" + std::to_string(index) + "]", member.owner});
  }

  /// Lists either the registered members or the tensors in plain attributes.
  void visit(Id owner, const std::string &prefix, bool registered) {
    const StoredObject &object = program.objects[owner];
    const auto &names = program.types[object.type].fields;
    for (std::size_t slot = 0; slot < object.slots.size(); ++slot)
      if (const auto &[role, value] = object.slots[slot];
          registered == (role != StoredObject::Role::attribute))
        addTensors(value, {prefix + names[slot], owner, kNone, role});
    for (std::size_t slot = 0; slot < object.slots.size(); ++slot) {
      const Constant &value = object.slots[slot].value;
      if (value.kind != Constant::Kind::object || !program.objects[value.index].module ||
          !modules.insert(value.index).second)
        continue;
      if (registered)
        members.push_back({prefix + names[slot], owner});
      visit(value.index, prefix + names[slot] + ".", registered);
    }
  }
};

} // namespace

std::vector<Member> listMembers(const Program &program) {
  MemberLister lister{program};
  for (const bool registered : {true, false}) {
    lister.modules = {program.root};
    lister.visit(program.root, "", registered);
  }
  return lister.members;
}

} // namespace ddplint::torchscript
