// The two ends of `forward`: its arguments, and what it returns.
#include "torchscript/trace.h"

#include "support/error.h"
#include "torchscript/interpreter.h"
#include "torchscript/leftovers.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace ddplint::torchscript {
namespace {

using llvm::StringRef;
using Kind = Item::Kind;

constexpr int kMostInterpretations = 32;

/// For each argument that `--input` names, whether it is given.
using Given = std::map<std::string, bool>;

bool isShape(StringRef text) {
  const auto [sizes, dtype] = text.split(':');
  return !text.empty() && sizes.find_first_not_of("0123456789,x") == StringRef::npos &&
         llvm::all_of(dtype, llvm::isAlnum);
}

Given parseInputs(const Program &program, const Function &forward,
                  const std::vector<std::string> &inputs) {
  std::vector<std::string> names;
  for (const Argument &argument : llvm::drop_begin(forward.arguments))
    names.push_back(argument.name);
  Given given;
  for (const std::string &input : inputs) {
    const auto [name, value] = StringRef(input).split('=');
    const auto found = llvm::find(names, name);
    if (found == names.end())
      throw InputError("--input " + input + ": forward has no argument of that name; it takes " +
                       (names.empty() ? "none" : llvm::join(names, ", ")));
    const Type &type = program.types[forward.types[forward.body.inputs[found - names.begin() + 1]]];
    if (value == "None" && type.kind != Type::Kind::optional)
      throw InputError("--input " + input + ": " + *found + " is " + type.name + ", not Optional");
    if (name != input && value != "None" && !isShape(value))
      throw InputError("--input " + input +
                       ": expected NAME, NAME=None or NAME=SHAPE[:DTYPE], such as x=4,8:float32");
    given[*found] = value != "None";
  }
  return given;
}

/// A flag is configuration, and whatever else the caller passes may change from step to step.
/// An argument with a default is assumed to keep it.
Value makeArgument(Machine &machine, const Argument &argument, Id type_id, const Given &given) {
  const Type &type = machine.program.types[type_id];
  const auto ask = [&](Sources sources, const std::string &yes, const std::string &no,
                       std::optional<bool> usual) {
    return machine.conditions.ask(
        {sources, machine.place(), argument.name + yes, argument.name + no, -1, usual});
  };
  const auto named = given.find(argument.name);
  if (named != given.end() && !named->second)
    return noneValue();
  const bool optional = type.kind == Type::Kind::optional;
  const Id inner = optional ? type.contained.front() : type_id;
  Value value =
      machine.program.types[inner].kind == Type::Kind::boolean
          ? scalarValue(machine.terms.boolean(ask(kConfiguration, " is True", " is False", {})))
          : machine.unknown(inner, machine.terms.variable({.sources = kData}));
  if (named != given.end())
    return value;
  // Naming some arguments says that the job passes just those.
  const bool has_default = argument.fallback.kind != Constant::Kind::absent;
  if (has_default && !given.empty())
    return machine.load(argument.fallback);
  if (optional)
    value = machine.merge(ask(kConfiguration, " is given", " is None", {}), value, noneValue());
  if (!has_default || argument.fallback.kind == Constant::Kind::none)
    return value;
  return machine.merge(ask(kFact, " keeps its default", " is given", true),
                       machine.load(argument.fallback), value);
}

/// An archive saved after `eval()` is judged as after `train()`. Otherwise a submodule in eval
/// mode was put there on purpose.
void enterTraining(Machine &machine) {
  const auto training = [&](Id object) -> Value * {
    const Id slot = machine.program.slot(machine.objects[object].type, "training");
    return slot == kNone ? nullptr : &machine.objects[object].slots[slot];
  };
  if (machine.constant(training(machine.program.root)) != 0)
    return;
  for (Id object = 0; static_cast<std::size_t>(object) < machine.objects.size(); ++object)
    if (Value *flag = training(object); flag != nullptr && machine.program.objects[object].module)
      *flag = scalarValue(machine.terms.number(1));
}

std::string pathStep(const Machine &machine, const Container &container, std::size_t index) {
  const Term key = container.entries[index].key;
  if (container.dict) {
    if (const auto &text = machine.terms[key].text)
      return "['" + *text + "']";
    const auto number = machine.terms.constant(key);
    return number ? "[" + std::to_string(std::llround(*number)) + "]" : "[*]";
  }
  if (container.type != kNone && index < machine.program.types[container.type].fields.size())
    return "." + machine.program.types[container.type].fields[index];
  return container.open() ? "[*]" : "[" + std::to_string(index) + "]";
}

void addResults(Machine &machine, const Value &value, Condition when, const Trace::Result &outer) {
  for (const Alternative &each : value) {
    const Condition here = machine.conditions.both(when, each.when);
    const auto inside = [&](const Value &part, Condition present, const std::string &step,
                            const std::string &hider) {
      addResults(machine, part, machine.conditions.both(here, present),
                 {outer.path + step, {}, false, outer.hidden_by.empty() ? hider : outer.hidden_by});
    };
    if (here == kNever)
      continue;
    if (each.item.kind == Kind::tensor) {
      const Value tensor{{here, each.item}};
      machine.noteUse(tensor);
      machine.trace.results.push_back({outer.path, machine.edgesOf(tensor),
                                       machine.tensors[each.item.id].parameter != kNone,
                                       outer.hidden_by});
    } else if (each.item.kind == Kind::container) {
      const Container &container = machine.containers[each.item.id];
      inside(container.pieces_of, kAlways, "[*]", "");
      for (const auto &[index, element] : container.made)
        inside(element, kAlways, "[*]", "");
      for (std::size_t index = 0; index < container.entries.size(); ++index)
        inside(container.entries[index].value, container.entries[index].when,
               pathStep(machine, container, index), "");
    } else if (each.item.kind == Kind::object) {
      const Object &object = machine.objects[each.item.id];
      const Type &type = machine.program.types[object.type];
      for (const auto &[field, slot] : llvm::zip(type.fields, object.slots))
        inside(slot, kAlways, "." + field, StringRef(type.name).rsplit('.').second.str());
    }
  }
}

/// The job may take a loss from an attribute, where the archive cannot show it.
void remarkOnKeptGradients(Machine &machine) {
  llvm::BitVector returned;
  for (const Trace::Result &result : machine.trace.results)
    for (const Edge &edge : result.edges)
      returned |= machine.trace.nodes[edge.node].behind;
  for (const auto &[owner, slot] : machine.written_slots) {
    const Object &object = machine.objects[owner];
    for (const Edge &edge : machine.edgesOf(object.slots[slot]))
      if (machine.trace.nodes[edge.node].behind.test(returned))
        machine.remark("forward leaves a tensor with gradient in the attribute " +
                       machine.program.types[object.type].fields[slot] +
                       "; if the loss uses it, check the eager job instead");
  }
}

} // namespace

Trace traceForward(const Program &program, const std::vector<std::string> &inputs) {
  const Id forward = program.method(program.objects[program.root].type, "forward");
  if (forward == kNone)
    throw InputError("the archive's module has no forward method, which is what DDP calls");
  const Function &code = program.functions[forward];
  const Given given = parseInputs(program, code, inputs);
  std::vector<Member> parameters = listMembers(program);
  llvm::erase_if(parameters, [&](const Member &member) {
    return member.tensor == kNone || !program.tensors[member.tensor].requires_grad;
  });

  Leftovers leftovers;
  for (int count = 0; count < kMostInterpretations; ++count) {
    Trace trace{.parameters = parameters};
    Machine machine(program, trace);
    machine.terms.place = trace.returned_at = machine.placeOf({kNone, forward, code.returns_at});
    enterTraining(machine);
    leftovers.applyTo(machine);
    std::vector<Value> arguments{{{kAlways, {Kind::object, program.root}}}};
    for (std::size_t index = 1; index < code.arguments.size(); ++index)
      arguments.push_back(
          makeArgument(machine, code.arguments[index], code.types[code.body.inputs[index]], given));

    machine.terms.place = kNone;
    const std::optional<Results> results = callFunction(machine, forward, arguments);
    if (leftovers.learnFrom(machine))
      continue;
    machine.terms.place = trace.returned_at;
    if (results)
      addResults(machine, results->front(), kAlways, {});
    else
      trace.requirements.push_back(kNever);
    remarkOnKeptGradients(machine);
    if (program.hooks)
      machine.giveUp("the outermost module has forward hooks, which are not followed");
    return trace;
  }
  throw TooComplex("the attributes that forward writes do not settle");
}

} // namespace ddplint::torchscript
