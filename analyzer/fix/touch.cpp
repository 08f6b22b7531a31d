// The zero-weight touch: a sum over none of a parameter's elements. It is exactly zero whatever
// the weights hold, where `0 * p.sum()` turns an overflow into NaN.
#include "fix/proposal.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace ddplint {
namespace {

/// With more parts than this, the touch takes the module that holds them all.
constexpr std::size_t kMaxParts = 3;
constexpr const char *kComment =
    "# Adds zero, so that DDP gets a gradient for these in every step.";

/// The parameters that one touch reads, and how to write the code that reads them.
struct Touched {
  std::vector<Part> dense;
  std::vector<Part> tables; ///< Sparse embeddings, whose gradient has to come from a lookup.
  std::string variable;
  bool by_name = false;

  /// The terms of the sum, each as the clauses at which a long line may break.
  std::vector<Lines> terms(const std::string &model) const {
    std::vector<Lines> result;
    Lines modules;
    for (const Part &part : dense)
      if (part.module)
        modules.push_back(spell(model, part, by_name));
      else
        result.push_back({spell(model, part, by_name) + ".flatten()[:0].sum()"});
    if (modules.size() == 1)
      result.push_back({"p.flatten()[:0].sum()", "for p in " + modules[0] + ".parameters()"});
    else if (!modules.empty())
      result.push_back({"p.flatten()[:0].sum()", "for part in (" + llvm::join(modules, ", ") + ")",
                        "for p in part.parameters()"});
    for (const Part &part : tables) {
      const std::string table = spell(model, part, by_name);
      result.push_back({(table + "(").append(table).append(".weight.new_empty(0).long()).sum()")});
    }
    return result;
  }

  static std::string flat(const Lines &term) {
    return term.size() == 1 ? term[0] : "sum(" + llvm::join(term, " ") + ")";
  }

  std::string expression(const std::string &model) const {
    return llvm::join(llvm::map_range(terms(model), flat), " + ");
  }

  Lines definition(const std::string &model, const std::string &name) const {
    Lines lines{kComment};
    for (const Lines &term : terms(model)) {
      const std::string start = name + " = " + (lines.size() > 1 ? name + " + " : "");
      if (term.size() == 1 || start.size() + flat(term).size() <= kLineLength) {
        lines.push_back(start + flat(term));
        continue;
      }
      lines.push_back(start + "sum(");
      for (const std::string &clause : term)
        lines.push_back("\t" + clause);
      lines.emplace_back(")");
    }
    return lines;
  }
};

/// Replaces each layer of a list by the whole list: if some of its layers are skipped at times,
/// the others probably are too, in steps that were not explored.
std::vector<Part> widened(const std::vector<Part> &parts, const Names &names) {
  std::vector<Part> wide;
  for (const Part &part : parts) {
    const std::string list = enclosingList(part.module ? part.name + ".weight" : part.name);
    const Part next = list.empty() ? part : Part{list, true};
    if (llvm::none_of(wide, [&](const Part &old) { return isWithin(next.name, old.name); }))
      wide.push_back(next);
  }
  return wide.size() > kMaxParts ? std::vector<Part>{{commonModule(names), true}} : wide;
}

/// The path of an output that every backward reaches, if there is one.
std::optional<std::string> outputInEveryLoss(const Graph &graph) {
  std::vector<std::string> paths;
  Names missed;
  for (const Execution &execution : graph.executions) {
    std::vector<Id> pending;
    for (const Event &event : execution.events)
      if (const auto *run = std::get_if<Run>(&event); run && run->kind == Run::Kind::backward)
        llvm::append_range(pending, run->roots);
    llvm::BitVector reached(execution.nodes.size());
    while (!pending.empty()) {
      const Id node = pending.back();
      pending.pop_back();
      if (!reached[node])
        llvm::append_range(pending, execution.nodes[node].next);
      reached.set(node);
    }
    for (const Event &event : execution.events)
      if (const auto *forward = std::get_if<Forward>(&event))
        for (const Output &output : forward->outputs) {
          paths.push_back(output.path);
          if (!reached[output.node])
            missed.insert(output.path);
        }
  }
  for (const std::string &path : paths)
    if (!missed.contains(path))
      return path;
  return std::nullopt;
}

/// The part of a returned tuple, dict or constructor call that `path` leads to, or null.
const Syntax *follow(const Syntax &value, llvm::StringRef path) {
  if (path.empty())
    return &value;
  const llvm::StringRef step = path.take_front(path.find_first_of(".[", 1));
  const llvm::StringRef key = step.trim(".[]'\"");
  const Syntax *next = nullptr;
  if (std::size_t index = 0; !key.getAsInteger(10, index) && index < value.all("elts").size())
    next = value.all("elts")[index];
  if (const Syntax *keyword = value.keyword(key))
    next = keyword->child("value");
  if (value.kind == "Dict")
    for (const auto [name, item] : llvm::zip(value.all("keys"), value.all("values")))
      if (llvm::StringRef(name->name).trim('\'') == key)
        next = item;
  return next != nullptr ? follow(*next, path.drop_front(step.size())) : nullptr;
}

/// Adds the touch to each of `values`, which lie in `function`.
Splices addToAll(const Syntax &function, const std::vector<const Syntax *> &values,
                 const std::string &model, const Touched &touched) {
  if (values.empty() || llvm::is_contained(values, nullptr))
    return {};
  if (function.kind == "Lambda")
    return addTerm(*values[0], touched.expression(model));
  const Syntax *first = values[0]->enclosingStatement();
  if (values.size() > 1)
    while (first->parent != &function)
      first = first->parent;
  const std::string name = freshName(function, touched.variable);
  auto splices = insertBefore(*first, touched.definition(model, name));
  if (!splices)
    return {};
  for (const Syntax *value : values) {
    const bool is_receiver = value->parent->kind == "Attribute";
    if (is_receiver)
      splices->push_back(replace(*value, "(" + value->text().str() + " + " + name + ")"));
    else
      llvm::append_range(*splices, addTerm(*value, name));
  }
  return *splices;
}

Splices inForward(const Subject &subject, const std::string &path, const Touched &touched) {
  for (const Forward *forward : subject.events<Forward>()) {
    const Syntax *function =
        subject.at(siteOf(subject.graph, forward->returned_at), [](const Syntax &node) {
          return node.kind == "FunctionDef" && node.name == "forward";
        });
    if (forward->wrapper != 0 || function == nullptr || function->child("args") == nullptr)
      continue;
    // A return that no step took may hand back something other than a tensor.
    std::vector<const Syntax *> values;
    for (const Syntax *statement : returnsOf(*function))
      if (llvm::any_of(subject.events<Forward>(), [&](const Forward *each) {
            return !each->outputs.empty() &&
                   subject.at(siteOf(subject.graph, each->returned_at),
                              [&](const Syntax &node) { return &node == statement; });
          }))
        values.push_back(follow(*statement->child("value"), path));
    return addToAll(*function, values, function->child("args")->name, touched);
  }
  return {};
}

Splices inLoss(const Subject &subject, const Touched &touched) {
  const auto [function, wrapper] = subject.stepFunction();
  // A script usually runs without DDP too, and then has no `.module`.
  if (function == nullptr || subject.isScript())
    return {};
  std::vector<const Syntax *> losses;
  for (const Syntax *call :
       function->find([](const Syntax &node) { return node.callee() == "backward"; }))
    // As in `accelerator.backward(loss)`, or else `loss.backward()`.
    losses.push_back(call->child("args") ? call->child("args")
                                         : call->child("func")->child("value"));
  if (function->kind == "Lambda" && losses.empty())
    losses.push_back(function->child("body"));
  for (const Syntax *statement : returnsOf(*function))
    losses.push_back(statement->child("value"));
  std::erase(losses, nullptr);
  llvm::sort(losses, [](const Syntax *a, const Syntax *b) { return a->begin < b->begin; });
  return addToAll(*function, losses, wrapper + ".module", touched);
}

/// A forward hook that adds the touch, for a model whose `forward` the user cannot edit.
Lines forwardHook(const std::string &model, const std::string &name, const std::string &path,
                  const Touched &touched) {
  Lines lines{"def " + name + "(module, args, output):"};
  for (const std::string &line : touched.definition("module", touched.variable))
    lines.push_back("\t" + line);
  if (path.empty())
    lines.push_back("\treturn output + " + touched.variable);
  else if (path == "[0]")
    lines.push_back("\treturn (output[0] + " + touched.variable + ", *output[1:])");
  else
    lines.insert(lines.end(),
                 {"\tif " + touched.variable + ".requires_grad:  # Inference may not return this.",
                  "\t\toutput" + path + " = output" + path + " + " + touched.variable});
  lines.insert(lines.end(), {"", model + ".register_forward_hook(" + name + ")"});
  return lines;
}

} // namespace

Proposal touch(const Subject &subject, const Names &names, bool sometimes_used) {
  Proposal proposal{
      {.name = "touch",
       .title = "keep them in the graph with a term that is exactly zero",
       .applicability = Fix::Applicability::unsafe,
       .effect = "the loss stays the same; a step that skips them gives a zero gradient instead of "
                 "None, so weight decay and momentum act on them, and it is all-reduced",
       .leaves_untrained = !sometimes_used}};
  Touched exact{.variable = sometimes_used ? "touch" : "unused"};
  Names dense = names;
  for (const Parameter &parameter : subject.graph.parameters)
    if (parameter.sparse && dense.erase(parameter.name) != 0)
      exact.tables.push_back({commonModule({parameter.name}), true});
  exact.dense = cover(dense, subject.trainableExcept(dense));
  Touched wide = exact;
  if (sometimes_used || exact.dense.size() > kMaxParts)
    wide.dense = widened(exact.dense, dense);
  proposal.fix.snippet =
      asSnippet(wide.definition("self", wide.variable)) + "\nreturn output + " + wide.variable;

  const auto path = outputInEveryLoss(subject.graph);
  const auto add_everywhere = [&](const Touched &touched, const Splices &also) {
    const auto add = [&](Splices way) {
      if (!way.empty() && merge(way, also))
        proposal.addWay(std::move(way));
    };
    if (path) {
      add(inForward(subject, *path, touched));
      addBeforeWrap(
          proposal, subject, names,
          [&](const std::string &model, const Syntax &place) {
            return forwardHook(model, freshName(place, "add_" + touched.variable), *path, touched);
          },
          also);
    }
    // A touch in the loss comes last: find_unused_parameters looks only at what forward returns,
    // so it would make the job fail under that flag.
    add(inLoss(subject, touched));
  };
  // A parameter that is used inside a reentrant checkpoint and touched outside it would get two
  // gradients, which DDP refuses. So the checkpoints have to become non-reentrant as well.
  const Splices non_reentrant = sometimes_used ? allNonReentrant(subject) : Splices{};
  if (!non_reentrant.empty()) {
    proposal.fix.title += ", and pass use_reentrant=False";
    proposal.fix.effect += "; checkpoints stop running a backward of their own";
  }
  add_everywhere(wide, non_reentrant);
  exact.by_name = true;
  add_everywhere(exact, non_reentrant);
  return proposal;
}

} // namespace ddplint
