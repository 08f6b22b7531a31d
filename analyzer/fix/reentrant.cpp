// Turning reentrant checkpoints into ordinary ones.
#include "fix/proposal.h"
#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

std::set<Id> checkpointStacks(const Graph &graph) {
  std::set<Id> stacks;
  for (const Execution &execution : graph.executions) {
    for (const Segment &segment : execution.segments)
      stacks.insert(segment.stack);
    for (const Cut &cut : execution.cuts)
      if (cut.reason == Cut::Reason::checkpoint)
        stacks.insert(cut.stack);
  }
  return stacks;
}

/// The name that a value is given to: a keyword, a key, a variable, a parameter or a setter.
llvm::StringRef receiverOf(const Syntax &value) {
  const Syntax &parent = *value.parent;
  if (parent.kind == "Dict")
    for (const auto [key, item] : llvm::zip(parent.all("keys"), parent.all("values")))
      if (item == &value)
        return key->name;
  if (endsWith(value.field, "defaults")) {
    const auto before = parent.find(
        [&](const Syntax &node) { return node.kind == "arg" && node.end <= value.begin; });
    return before.empty() ? "" : llvm::StringRef(before.back()->name);
  }
  for (const char *field : {"targets", "target"})
    if (const Syntax *target = parent.child(field))
      return target->text();
  return parent.kind == "keyword" ? llvm::StringRef(parent.name) : parent.callee();
}

/// Turns off each option in the user's code that asks for reentrant checkpoints.
Splices inOptions(const Subject &subject) {
  Splices splices;
  for (const Source *source : subject.sources())
    for (const Syntax *node : source->root().find([](const Syntax &) { return true; })) {
      if (node->kind == "Constant" && node->name == "True") {
        const llvm::StringRef name = receiverOf(*node);
        if (name.contains_insensitive("reentrant") && !name.contains_insensitive("non"))
          splices.push_back(replace(*node, "False"));
      } else if (node->callee() == "gradient_checkpointing_enable" && node->children.size() == 1) {
        splices.push_back(
            setKeyword(*node, "gradient_checkpointing_kwargs", "{\"use_reentrant\": False}"));
      }
    }
  return splices;
}

/// Passes `use_reentrant=False` in the checkpoint calls at `stacks`. A call that passes a variable
/// there is left as it is, unless `override` is set.
Splices atCalls(const Subject &subject, const std::set<Id> &stacks, bool override) {
  Splices splices;
  for (const Id stack : stacks) {
    const Syntax *call = subject.at(siteOf(subject.graph, stack), [](const Syntax &node) {
      return node.keyword("use_reentrant") != nullptr ||
             node.callee().contains_insensitive("checkpoint") || node.callee().contains("ckpt");
    });
    if (call == nullptr)
      continue;
    const Syntax *given = call->keyword("use_reentrant");
    if (override || given == nullptr || given->child("value")->kind == "Constant")
      merge(splices, {setKeyword(*call, "use_reentrant", "False")});
  }
  return splices;
}

} // namespace

Splices allNonReentrant(const Subject &subject) {
  const std::set<Id> stacks = checkpointStacks(subject.graph);
  if (stacks.empty())
    return {};
  Splices splices = inOptions(subject);
  merge(splices, atCalls(subject, stacks, false));
  return splices;
}

Proposal nonReentrant(const Subject &subject, const Finding &finding) {
  Proposal proposal{{.name = "non-reentrant-checkpoint",
                     .title = "pass use_reentrant=False",
                     .applicability = Fix::Applicability::unsafe,
                     .effect =
                         "layers that the checkpoint cut off start to train, which costs their "
                         "backward; activations are still recomputed",
                     .snippet = "checkpoint(function, *args, use_reentrant=False)"}};
  const std::set<Id> all = checkpointStacks(subject.graph);
  std::set<Id> blamed = all;
  std::erase_if(blamed, [&](Id stack) {
    const Frame *site = siteOf(subject.graph, stack);
    const auto shows = [&](const Note &note) {
      return note.place.sameLine({subject.graph.files[site->file].path, site->line});
    };
    return site == nullptr || (!shows(finding.location) && llvm::none_of(finding.notes, shows));
  });
  proposal.addWay(atCalls(subject, blamed, false));
  proposal.addWay(inOptions(subject));
  proposal.addWay(allNonReentrant(subject));
  proposal.addWay(atCalls(subject, all, true));
  return proposal;
}

} // namespace ddplint
