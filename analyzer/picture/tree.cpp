#include "picture/picture.h"
#include "report/text.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <map>
#include <numeric>
#include <set>

namespace ddplint::picture {
namespace {

using llvm::StringRef;

struct Leaf {
  StringRef rest; ///< Its name, below the module that is being built.
  State state;
  std::vector<std::size_t> findings;
};

std::vector<Leaf> leavesOf(const Graph &graph, const TargetReport &report) {
  std::map<StringRef, State> states;
  for (const Wrapper &wrapper : graph.wrappers)
    for (const Id id : wrapper.ignored)
      states[graph.parameters[id].name] = State::unsynced;
  // By Gradient.
  static constexpr std::array kStates{State::always, State::sometimes, State::never,
                                      State::unknown};
  const Usage usage = measureUsage(graph);
  for (const Wrapper &wrapper : graph.wrappers)
    for (const Id id : wrapper.parameters)
      states[graph.parameters[id].name] = kStates.at(static_cast<std::size_t>(usage.gradient[id]));
  for (const ReportedParameter &parameter : report.parameters)
    states[parameter.name] = kStates.at(static_cast<std::size_t>(parameter.gradient));
  std::map<StringRef, std::vector<std::size_t>> findings;
  for (std::size_t index = 0; index < report.findings.size(); ++index)
    if (report.appliesToJob(report.findings[index]))
      for (const ReportedParameter &parameter : report.findings[index].parameters)
        findings[parameter.name].push_back(index);

  std::vector<Leaf> leaves;
  std::set<StringRef> seen; // A parameter and its replacement share a name.
  for (std::size_t id = 0; id < graph.parameters.size(); ++id) {
    const StringRef name = graph.parameters[id].name;
    const bool trains =
        usage.gradient[id] == Gradient::always || usage.gradient[id] == Gradient::sometimes;
    states.try_emplace(name, trains || graph.parameters[id].owner != Parameter::Owner::model
                                 ? State::unsynced
                                 : State::frozen);
    if (seen.insert(name).second)
      leaves.push_back({name, states[name], findings[name]});
  }
  return leaves;
}

bool areAlike(const Module &a, const Module &b) {
  return a.counts == b.counts && a.findings == b.findings &&
         std::ranges::equal(a.children, b.children, [](const Module &x, const Module &y) {
           return x.name == y.name && areAlike(x, y);
         });
}

/// Folds neighbours such as `3`, `4`, `5`, or `layer1`, `layer2`.
std::vector<Module> foldRuns(std::vector<Module> modules) {
  std::vector<Module> folded;
  std::string stem;
  std::size_t first = 0;
  bool in_run = false;
  for (Module &module : modules) {
    const std::string own_stem = StringRef(module.name).rtrim("0123456789").str();
    std::size_t number = 0;
    const bool numbered = !StringRef(module.name).substr(own_stem.size()).getAsInteger(10, number);
    if (numbered && in_run && own_stem == stem && number == first + folded.back().repeats &&
        areAlike(folded.back(), module)) {
      ++folded.back().repeats;
      folded.back().name = stem + "{" + std::to_string(first) + ".." + std::to_string(number) + "}";
      continue;
    }
    std::tie(stem, first, in_run) = std::tuple(own_stem, number, numbered);
    folded.push_back(std::move(module));
  }
  return folded;
}

/// The findings that take every leaf that is not frozen, or every leaf.
std::vector<std::size_t> sharedFindings(const std::vector<Leaf> &leaves) {
  std::optional<std::vector<std::size_t>> shared;
  for (const Leaf &leaf : leaves) {
    if (leaf.state == State::frozen && leaf.findings.empty())
      continue;
    if (!shared)
      shared = leaf.findings;
    llvm::erase_if(*shared,
                   [&](std::size_t index) { return !llvm::is_contained(leaf.findings, index); });
  }
  return shared.value_or(std::vector<std::size_t>());
}

Module build(StringRef name, std::vector<Leaf> leaves, bool is_root = false) {
  Module module{.name = name.str(), .findings = sharedFindings(leaves)};
  llvm::MapVector<StringRef, std::vector<Leaf>> below;
  for (Leaf &leaf : leaves) {
    ++module.counts.at(static_cast<std::size_t>(leaf.state));
    llvm::erase_if(leaf.findings,
                   [&](std::size_t index) { return llvm::is_contained(module.findings, index); });
    if (const auto [child, rest] = leaf.rest.split('.'); !leaf.rest.empty())
      below[child].push_back({rest, leaf.state, std::move(leaf.findings)});
  }
  for (auto &[child, inside] : below)
    module.children.push_back(build(child, std::move(inside)));
  module.children = foldRuns(std::move(module.children));
  // A chain of only children is one row. A number must stay last in its name, to be folded.
  if (is_root || module.children.size() != 1 || module.children.front().repeats > 1 ||
      (!name.empty() && llvm::isDigit(name.back())))
    return module;
  Module only = std::move(module.children.front());
  only.name = module.name + "." + only.name;
  llvm::append_range(only.findings, module.findings);
  return only;
}

} // namespace

std::size_t Module::size() const {
  return std::accumulate(counts.begin(), counts.end(), std::size_t{0});
}

bool Module::isWorthOpening() const {
  return llvm::count_if(counts, [](std::size_t count) { return count > 0; }) > 1 ||
         llvm::any_of(children, [](const Module &child) {
           return !child.findings.empty() || child.isWorthOpening();
         });
}

std::string Module::summary() const {
  std::vector<std::string> parts;
  for (std::size_t state = 0; state < counts.size(); ++state)
    if (counts.at(state) > 0)
      parts.push_back(std::to_string(counts.at(state) * repeats) + " " + kLooks.at(state).name);
  return llvm::join(parts, ", ");
}

Module buildTree(const Graph &graph, const TargetReport &report) {
  return build("model", leavesOf(graph, report), true);
}

std::string markFor(const Module &module, const Finding &finding) {
  const std::string what = !module.isStarved()              ? finding.rule
                           : module.count(State::never) > 0 ? "gradient stops"
                                                            : "gradient can stop";
  const std::string place = shortPlace(finding.location.place);
  return place.empty() ? what : what + " at " + place;
}

} // namespace ddplint::picture
