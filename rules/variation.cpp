#include "rules/variation.h"

namespace ddplint {

StepGroups::StepGroups(const Graph &graph, llvm::ArrayRef<Id> these, llvm::ArrayRef<Id> others)
    : sets_{StepSet(graph.steps.size()), StepSet(graph.steps.size())} {
  for (const Id step : these)
    sets_[0].set(step);
  for (const Id step : others)
    sets_[1].set(step);
}

Variation::Variation(const Graph &graph) {
  std::map<Id, Test> tests_by_stack;
  std::map<Id, Source> sources_by_stack;
  std::map<std::pair<Id, int>, StepSet> varying_lines;
  for (std::size_t step = 0; step < graph.steps.size(); ++step) {
    const auto addTo = [&](StepSet &steps) {
      steps.resize(graph.steps.size());
      steps.set(step);
    };
    for (const Branch &branch : graph.steps[step].branches) {
      Test &test = tests_by_stack[branch.site];
      test.branch = &branch;
      addTo(test.taken[branch.taken]);
      addTo(test.not_taken[branch.not_taken]);
    }
    for (const Choice &choice : graph.steps[step].choices) {
      Source &source = sources_by_stack[choice.site];
      source.choices.emplace_back(step, &choice);
      addTo(source.outcomes[choice.outcome]);
      if (const Frame *site = siteOf(graph, choice.site))
        addTo(varying_lines[{site->file, site->line}]);
    }
  }
  for (auto &[stack, test] : tests_by_stack) {
    test.stack = stack;
    test.site = siteOf(graph, stack);
    if (test.site == nullptr)
      continue;
    test.line_varies = varying_lines[{test.site->file, test.site->line}];
    tests.push_back(std::move(test));
  }
  for (auto &[stack, source] : sources_by_stack) {
    source.stack = stack;
    source.site = siteOf(graph, stack);
    sources.push_back(std::move(source));
  }
}

} // namespace ddplint
