#include "torchscript/mentions.h"

#include "torchscript/builtins.h"

namespace ddplint::torchscript {
namespace {

using Kind = Item::Kind;

void mention(Machine &machine, const Value &value, Place use) {
  machine.forEachTensor(value, [&](Condition, Id tensor) {
    const Id parameter = machine.tensors[tensor].parameter;
    if (parameter != kNone && machine.trace.mentions[parameter].guard == kNone)
      machine.trace.mentions[parameter] = {machine.place(), machine.placeOf(use)};
  });
}

void followCall(Machine &machine, Place call, const Instruction &instruction,
                const std::vector<Value> &registers) {
  for (const Alternative &receiver : registers[instruction.inputs.front()]) {
    if (receiver.item.kind != Kind::object)
      continue;
    const Id method =
        machine.program.method(machine.objects[receiver.item.id].type, instruction.name);
    if (method == kNone)
      continue;
    const Function &code = machine.program.functions[method];
    std::vector<Value> own(code.types.size());
    if (!code.native)
      own[code.body.inputs.front()] = {{kAlways, receiver.item}};
    noteMentions(machine, {machine.placeOf(call), method}, code.body, own);
  }
}

} // namespace

void noteMentions(Machine &machine, Place inside, const Block &block,
                  std::vector<Value> &registers) {
  for (const Instruction &instruction : block.instructions) {
    inside.site = instruction.site;
    if (instruction.kind == "prim::GetAttr") {
      registers[instruction.outputs.front()] =
          attributeOf(machine, registers[instruction.inputs.front()], instruction.name);
      continue;
    }
    for (const Id input : instruction.inputs)
      mention(machine, registers[input], inside);
    if (instruction.kind == "prim::CallMethod")
      followCall(machine, inside, instruction, registers);
    for (const Block &inner : instruction.blocks)
      noteMentions(machine, inside, inner, registers);
  }
  // A branch may do nothing but hand a parameter on.
  for (const Id output : block.outputs)
    mention(machine, registers[output], machine.trace.places[machine.place()]);
}

} // namespace ddplint::torchscript
