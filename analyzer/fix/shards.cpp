// Fixes for FSDP2, where some ranks use parameters that others do not.
#include "fix/proposal.h"

#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

bool isShardingCall(const Syntax &node) {
  return node.kind == "Call" && node.callee() == "fully_shard";
}

/// The expressions that may be the sharded model after `call`. Trying each shows which one is.
std::vector<std::string> modelsAfter(const Syntax &call) {
  std::vector<std::string> models;
  const Syntax *target = call.parent->child("targets");
  for (const Syntax *node :
       {target != nullptr && target->kind == "Tuple" ? target->child("elts") : target,
        call.child("args")})
    if (node != nullptr && (node->kind == "Name" || node->kind == "Attribute"))
      models.push_back(node->text().str());
  return models;
}

/// Takes the module `unit`, and those inside it, out of what the code around `root` shards.
Splices stopSharding(const Syntax &root, const std::string &unit) {
  const auto names_unit = [&](const Syntax *node) {
    return node != nullptr && !node->find([&](const Syntax &part) {
                                     return part.kind == "Attribute" &&
                                            endsWith(part.text(), '.' + unit);
                                   })
                                   .empty();
  };
  Splices splices;
  for (const Syntax *call : scopeOf(root).find(isShardingCall)) {
    const Syntax &statement = *call->enclosingStatement();
    const Syntax *units =
        statement.parent->kind == "For" ? statement.parent->child("iter") : nullptr;
    if (units != nullptr && (units->kind == "Tuple" || units->kind == "List")) {
      for (const Syntax *element : units->all("elts"))
        if (names_unit(element))
          merge(splices, {removeKeyword(*element)});
    } else if (names_unit(units) && statement.parent->all("body").size() == 1) {
      merge(splices, removeStatement(*statement.parent));
    } else if (names_unit(call->child("args"))) {
      merge(splices, removeStatement(statement));
    }
  }
  return splices;
}

} // namespace

std::vector<Proposal> reduceUnusedShards(const Subject &subject, const Finding &finding) {
  const Names names = parametersOf(finding);
  const Wrapper &wrapper = *subject.wrappersOf(names).front();
  const Syntax *call =
      wrapper.strategy == Strategy::fsdp2 ? subject.wrappingCall(wrapper) : nullptr;
  if (call == nullptr || names.empty())
    return {};
  const std::string zeros = "a parameter that no rank uses gets a gradient of zeros, so momentum "
                            "and weight decay still move it";
  Proposal reduce{{.name = "reduce-unused",
                   .title = "have FSDP reduce zeros for what a rank did not use",
                   .effect = zeros}};
  Proposal merge_unit{
      {.name = "merge-unit",
       .title = "shard the module as a part of its parent, and have FSDP reduce "
                "zeros for what a rank did not use",
       .effect = "it is gathered with its parent, which takes more memory; " + zeros}};
  for (const std::string &model : modelsAfter(*call)) {
    const Splices insertion = insertAfter(*call->enclosingStatement(),
                                          {model + ".set_reduce_scatter_unused_params(True)"});
    reduce.addWay(insertion);
    // The unit may be any module above the parameters.
    for (llvm::StringRef unit = *names.begin(); unit.contains('.');) {
      unit = unit.rsplit('.').first;
      if (Splices way = stopSharding(*call, unit.str()); !way.empty() && merge(way, insertion))
        merge_unit.addWay(std::move(way));
    }
  }
  std::vector proposals{reduce, merge_unit};
  llvm::erase_if(proposals, [](const Proposal &each) { return each.ways.empty(); });
  return proposals;
}

} // namespace ddplint
