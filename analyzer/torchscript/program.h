// An archive as the reader describes it: TorchScript's IR and the module's stored state.
#pragma once

#include "graph/graph.h"

#include <string>
#include <string_view>
#include <vector>

namespace ddplint::torchscript {

struct Type {
  enum class Kind : std::uint8_t {
    tensor,
    boolean,
    integer,
    real,
    text,
    none,
    optional,
    either,
    list,
    tuple,
    dict,
    object,
    other,
  };
  Kind kind = Kind::other;
  std::string name;
  std::vector<Id> contained;       ///< For a class, the types of its attributes.
  std::vector<std::string> fields; ///< Of a class or a named tuple.
  std::vector<Id> methods;
};

struct Constant {
  enum class Kind : std::uint8_t {
    absent,
    none,
    number,
    text,
    enumerator,
    tensor,
    object,
    list,
    tuple,
    dict,
    other,
  };
  Kind kind = Kind::absent;
  double number = 0;
  std::string text;
  Id index = kNone;            ///< Of a tensor or an object.
  std::vector<Constant> items; ///< A dict alternates keys and values; an enumerator is one pair.
};

struct StoredTensor {
  int dtype = 0; ///< torch's code for it.
  std::vector<double> sizes;
  std::vector<double> elements; ///< Only of a small tensor.
  bool requires_grad = false;
};

struct StoredObject {
  enum class Role : std::uint8_t { attribute, parameter, buffer };
  struct Slot {
    Role role = Role::attribute;
    Constant value;
  };
  Id type = kNone;
  bool module = false;
  std::vector<Slot> slots; ///< In the order of the type's fields.
};

struct Argument {
  std::string name;
  bool aliased = false;
  bool written = false;
  Constant fallback;
};

struct Schema {
  std::vector<Argument> arguments;
  std::vector<Argument> returns;
};

struct Site {
  std::string file;
  int line = 0;
  int column = 0;
  int length = 0;
  std::string text;
  std::string traceback; ///< What a traced archive has in place of `text`.
};

struct Block;

/// Inputs and outputs are registers of the enclosing function.
struct Instruction {
  std::string kind; ///< Such as `aten::add`.
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  std::vector<Block> blocks;
  std::string name; ///< Of an attribute or a method.
  Constant value;
  Id function = kNone;
  Id schema = kNone;
  Id site = kNone;
  std::vector<Id> types; ///< What `isinstance` tests for.
};

struct Block {
  std::vector<Id> inputs;
  std::vector<Instruction> instructions;
  std::vector<Id> outputs;
};

struct Function {
  std::string name;
  bool native = false; ///< Written in C++, so it has no body.
  std::vector<Argument> arguments;
  std::vector<Id> types; ///< By register.
  Block body;
  Id returns_at = kNone; ///< A site.
  Id no_grad_at = kNone; ///< The site of a decorator that scripting dropped.
};

struct Program {
  std::string torch_version;
  Id root = kNone;    ///< An object.
  bool hooks = false; ///< The root has forward hooks.
  std::vector<Type> types;
  std::vector<StoredTensor> tensors;
  std::vector<StoredObject> objects;
  std::vector<Schema> schemas;
  std::vector<Site> sites;
  std::vector<Function> functions;

  /// The function that is the type's method of that name, or kNone.
  Id method(Id type, std::string_view name) const;
  /// The slot of the type's attribute of that name, or kNone.
  Id slot(Id type, std::string_view name) const;
};

/// Throws InputError if `json` is not what the reader writes.
Program parseProgram(std::string_view json);

/// A submodule or tensor under one of its names.
struct Member {
  std::string name;  ///< From the root, such as `encoder.head.weight`.
  Id owner = kNone;  ///< The object that holds it.
  Id tensor = kNone; ///< kNone for a submodule.
  StoredObject::Role role = StoredObject::Role::attribute;
};

/// Every member once, under its first name; tensors come in the order of `named_parameters()`.
std::vector<Member> listMembers(const Program &program);

} // namespace ddplint::torchscript
