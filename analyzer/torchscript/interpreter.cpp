#include "torchscript/interpreter.h"

#include "torchscript/builtins.h"
#include "torchscript/containers.h"
#include "torchscript/mentions.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/SaveAndRestore.h>

namespace ddplint::torchscript {
namespace {

using llvm::SaveAndRestore;
using llvm::StringRef;
using Kind = Item::Kind;

/// A loop is unrolled while it is known to end within this many passes, or is sure to go on.
constexpr int kMostUnrolled = 256;
/// Any other loop gets this many exact passes, and then passes that stand for all later ones.
constexpr int kUncertainPasses = 2;
constexpr int kMostSummaryPasses = 64;
/// A few seconds of work.
constexpr std::size_t kMostInstructions = 5'000'000;

/// One call of a function.
class Activation {
public:
  Activation(Machine &machine, Id function)
      : machine_(machine), terms_(machine.terms), conditions_(machine.conditions), id_(function),
        function_(machine.program.functions[function]), caller_(machine.place()),
        registers_(function_.types.size()) {}

  std::optional<Results> run(const Block &block, const std::vector<Value> &inputs) {
    const SaveAndRestore place(terms_.place);
    assign(block.inputs, inputs);
    for (const Instruction &instruction : block.instructions) {
      if (++machine_.instructions > kMostInstructions)
        throw TooComplex("forward is too long to follow to its end");
      if (instruction.kind != "prim::Constant" && instruction.kind != "prim::GetAttr")
        terms_.place = machine_.placeOf({caller_, id_, instruction.site});
      const std::optional<Results> results = execute(instruction);
      if (!results)
        return std::nullopt;
      assign(instruction.outputs, *results);
    }
    return read(block.outputs);
  }

private:
  void assign(const std::vector<Id> &targets, const std::vector<Value> &values) {
    for (const auto &[target, value] : llvm::zip(targets, values))
      registers_[target] = value;
  }

  std::vector<Value> read(const std::vector<Id> &sources) {
    std::vector<Value> values;
    values.reserve(sources.size());
    for (const Id source : sources)
      values.push_back(machine_.onPath(registers_[source]));
    return values;
  }

  std::optional<Results> execute(const Instruction &instruction) {
    const StringRef kind = instruction.kind;
    std::vector<Value> arguments = read(instruction.inputs);
    if (kind == "prim::Constant")
      return Results{instruction.function == kNone
                         ? machine_.load(instruction.value)
                         : Value{{kAlways, {Kind::function, instruction.function}}}};
    if (kind == "prim::If")
      return branch(instruction, terms_.truth(machine_.term(arguments[0])));
    if (kind == "prim::Loop")
      return loop(instruction, arguments);
    if (kind == "prim::RaiseException") {
      machine_.trace.requirements.push_back(conditions_.negate(machine_.path));
      return std::nullopt;
    }
    if (kind == "prim::CallMethod")
      return callMethod(instruction.name, arguments);
    if (kind == "prim::Enter" || kind == "prim::Exit")
      return callContext(kind == "prim::Enter", arguments);
    if (kind == "prim::CallFunction")
      return callFunction(machine_, arguments[0].front().item.id,
                          {arguments.begin() + 1, arguments.end()});
    if (instruction.function != kNone) // A fork: its future is its result.
      return callFunction(machine_, instruction.function, arguments);

    Call call{instruction, kind, std::move(arguments)};
    if (!call.name.consume_front("aten::"))
      call.name.consume_front("prim::");
    for (const Id output : instruction.outputs)
      call.result_types.push_back(function_.types[output]);
    if (instruction.schema != kNone)
      call.schema = &machine_.program.schemas[instruction.schema];
    return applyOperator(machine_, call);
  }

  std::optional<Results> callMethod(const std::string &name, std::vector<Value> arguments) {
    const Value receivers = arguments.front();
    std::optional<Results> merged;
    for (const auto &[when, item] : receivers) {
      const Id method = item.kind == Kind::object
                            ? machine_.program.method(machine_.objects[item.id].type, name)
                            : kNone;
      if (method == kNone) {
        machine_.giveUp("the method " + name +
                        " is called on an object that is not in the archive");
        return Results(1);
      }
      const SaveAndRestore path(machine_.path, conditions_.both(machine_.path, when));
      arguments.front() = {{kAlways, item}};
      if (const auto results = callFunction(machine_, method, arguments)) {
        if (!merged)
          merged.emplace(1);
        machine_.include(merged->front(), when, results->front());
      }
    }
    return receivers.empty() ? Results(1) : merged;
  }

  /// Neither end of a `with` has a line of its own, but the making of its object has.
  std::optional<Results> callContext(bool enter, std::vector<Value> arguments) {
    for (const Alternative &each : arguments.front())
      if (each.item.kind == Kind::object && machine_.objects[each.item.id].created_at != kNone)
        terms_.place = machine_.objects[each.item.id].created_at;
    if (!enter)
      arguments.resize(4, noneValue());
    return callMethod(enter ? "__enter__" : "__exit__", arguments);
  }

  std::optional<Results> runWhen(Condition when, const Block &block,
                                 const std::vector<Value> &inputs) {
    const SaveAndRestore path(machine_.path, conditions_.both(machine_.path, when));
    return run(block, inputs);
  }

  void skip(const Block &block) { noteMentions(machine_, {caller_, id_}, block, registers_); }

  std::optional<Results> branch(const Instruction &instruction, Condition test) {
    test = machine_.onPath(test);
    if (test == kAlways || test == kNever) {
      skip(instruction.blocks[test == kAlways ? 1 : 0]);
      return run(instruction.blocks[test == kAlways ? 0 : 1], {});
    }
    std::optional<Results> then = runWhen(test, instruction.blocks[0], {});
    std::optional<Results> otherwise = runWhen(conditions_.negate(test), instruction.blocks[1], {});
    if (!then || !otherwise)
      return then ? then : otherwise;
    machine_.trace.forks.push_back({machine_.place(), machine_.path, test});
    for (std::size_t index = 0; index < then->size(); ++index)
      (*then)[index] = machine_.merge(test, (*then)[index], (*otherwise)[index]);
    return then;
  }

  /// Lets a number that a pass changed be anything further in the same direction.
  void widen(const Value &before, Value &now, Sources sources) {
    if (before == now || before.size() != 1 || now.size() != 1 ||
        before.front().item.kind != Kind::scalar || now.front().item.kind != Kind::scalar)
      return;
    const TermFacts &old = terms_[before.front().item.id], &current = terms_[now.front().item.id];
    if (!old.range.hull(current.range).boolean())
      now =
          scalarValue(terms_.variable({old.range.widen(current.range), current.sources | sources}));
  }

  Condition hasPass(Term trips, int pass) {
    const TermFacts &facts = terms_[trips];
    const bool over_input = facts.sources == kFact && facts.cases.empty() && !facts.typical;
    return pass == 0 && over_input ? kAlways : terms_.less(terms_.number(pass), trips);
  }

  /// Whether the flows since `from` include one that is not in `seen`.
  bool flowsGrew(const Instruction &loop, const Results &carried, std::size_t from,
                 llvm::DenseSet<std::size_t> &seen) {
    for (std::size_t index = 0; index < carried.size(); ++index)
      machine_.noteFlow(llvm::hash_combine(&loop, index), machine_.edgesOf(carried[index]));
    const std::size_t before = seen.size();
    seen.insert(machine_.flows.begin() + static_cast<std::ptrdiff_t>(from), machine_.flows.end());
    return seen.size() > before;
  }

  std::optional<Results> loop(const Instruction &instruction, const std::vector<Value> &arguments) {
    const Term trips = machine_.term(arguments[0]);
    const Range most = terms_[trips].range;
    Condition goes_on = terms_.truth(machine_.term(arguments[1]));
    Results results(arguments.begin() + 2, arguments.end()), carried = results, previous = results;
    Condition running = kAlways;
    llvm::DenseSet<std::size_t> seen;
    const SaveAndRestore summarised_from(machine_.summarised_from);
    const SaveAndRestore summarised_trips(machine_.summarised_trips);

    for (int pass = 0, uncertain = 0, summaries = 0;; ++pass) {
      const Condition reached = conditions_.both(machine_.path, running);
      const Condition test = conditions_.both(goes_on, hasPass(trips, pass));
      if (conditions_.both(reached, test) == kNever) {
        if (pass == 0)
          skip(instruction.blocks[0]);
        return results;
      }
      if (!conditions_.implies(reached, test)) {
        ++uncertain;
        running = conditions_.both(running, test);
        machine_.trace.forks.push_back({machine_.place(), reached, test});
      }

      Term counter = terms_.number(pass);
      const bool summary = pass >= kMostUnrolled ||
                           (most.high > kMostUnrolled && uncertain > 0 && pass >= kUncertainPasses);
      if (summary) {
        if (++summaries > kMostSummaryPasses)
          throw TooComplex("the flow of gradient in a loop does not settle");
        const Sources sources = kFact | conditions_.sources(test);
        counter = terms_.variable({{static_cast<double>(pass), most.high, true}, sources});
        machine_.summarised_from = machine_.containers.size();
        machine_.summarised_trips = terms_.variable({kCount, sources});
        for (std::size_t index = 0; index < carried.size(); ++index)
          widen(previous[index], carried[index], sources);
      }

      const std::size_t first_flow = machine_.flows.size();
      previous = carried;
      carried.insert(carried.begin(), scalarValue(counter));
      const std::optional<Results> outputs = runWhen(running, instruction.blocks[0], carried);
      if (!outputs)
        return running == kAlways ? std::nullopt : std::optional(results);
      goes_on = terms_.truth(machine_.term(outputs->front()));
      carried.assign(outputs->begin() + 1, outputs->end());
      for (std::size_t index = 0; index < carried.size(); ++index)
        results[index] = machine_.merge(running, carried[index], results[index]);
      if (!flowsGrew(instruction, carried, first_flow, seen) && summary)
        return results;
    }
  }

  Machine &machine_;
  Terms &terms_;
  Conditions &conditions_;
  Id id_;
  const Function &function_;
  Id caller_;
  std::vector<Value> registers_;
};

} // namespace

std::optional<Results> callFunction(Machine &machine, Id function,
                                    const std::vector<Value> &arguments) {
  const Function &code = machine.program.functions[function];
  if (code.no_grad_at != kNone && machine.onPath(machine.grad_enabled) != kNever)
    machine.remark("scripting dropped the decorator that turns gradients off in " + code.name +
                   ", so the archive trains what the eager model does not; check the eager job");
  if (!code.native)
    return Activation(machine, function).run(code.body, arguments);
  machine.giveUp("the method " + code.name + " is written in C++, so the archive does not show it");
  return Results(1);
}

} // namespace ddplint::torchscript
