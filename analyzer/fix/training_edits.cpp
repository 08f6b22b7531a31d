#include "fix/training_edits.h"

#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

Proposal changeOfTraining(std::string name, std::string title, std::string effect) {
  return {{.name = std::move(name),
           .title = std::move(title),
           .applicability = Fix::Applicability::unsafe,
           .effect = std::move(effect)}};
}

const Loader *loaderOf(const Subject &subject, const Finding &finding) {
  for (const Loader &loader : subject.graph.training.loaders)
    if (const auto frames = subject.ownFrames(loader.stack);
        !frames.empty() && finding.location.place.sameLine(
                               {subject.graph.files[frames[0]->file].path, frames[0]->line}))
      return &loader;
  return nullptr;
}

const Syntax *callOf(const Subject &subject, Id stack, llvm::StringRef ending) {
  const auto frames = subject.ownFrames(stack);
  return frames.empty() ? nullptr : subject.at(frames[0], [&](const Syntax &node) {
    return node.kind == "Call" && endsWith(node.callee(), ending);
  });
}

bool isVariable(const Syntax *node) {
  return node != nullptr &&
         (node->kind == "Name" || (node->kind == "Attribute" && isVariable(node->child("value"))));
}

/// The variable that `value` is assigned to, or "".
std::string variableHolding(const Syntax *value) {
  const Syntax *target = value != nullptr ? value->parent->child("targets") : nullptr;
  return isVariable(target) ? target->text().str() : "";
}

/// For each loop that may count the epochs around the loader's, its first statement and its
/// variable.
std::vector<std::pair<const Syntax *, std::string>> epochLoops(const Subject &subject,
                                                               const Loader &loader) {
  std::vector<std::pair<const Syntax *, std::string>> found;
  for (const Frame *frame : subject.ownFrames(loader.loop_at)) {
    const Syntax *inner = subject.at(frame, [](const Syntax &node) { return node.statement; });
    for (; inner != nullptr && !inner->isFunction(); inner = inner->parent) {
      const Syntax *loop = inner->parent;
      if (loop != nullptr && loop->kind == "For" && loop->child("target")->kind == "Name" &&
          endsWith(loop->child("iter")->callee(), "range"))
        found.emplace_back(loop->child("body"), loop->child("target")->name);
    }
  }
  return found;
}

/// Adds a way for each place and spelling of the call of `set_epoch`, together with `also`.
void addSetEpoch(Proposal &proposal, const Subject &subject, const Loader &loader,
                 const std::vector<std::string> &samplers, const Splices &also = {}) {
  for (const auto &[first, epoch] : epochLoops(subject, loader))
    for (const std::string &sampler : samplers)
      if (auto way =
              insertBefore(*first, {(llvm::Twine(sampler) + ".set_epoch(" + epoch + ")").str()});
          way && merge(*way, also))
        proposal.addWay(*way);
}

/// The expressions that may give the loader's sampler where the epochs are counted.
std::vector<std::string> samplersOfLoader(const Subject &subject, const Loader &loader) {
  std::vector<std::string> names{variableHolding(callOf(subject, loader.stack, "DataLoader"))};
  for (const Frame *frame : subject.ownFrames(loader.loop_at))
    if (const Syntax *loop = subject.at(frame, [&](const Syntax &node) {
          return node.kind == "For" && node.line == frame->line;
        })) {
      const Syntax *source = loop->child("iter");
      while (source != nullptr && source->kind == "Call") // As `enumerate` or a progress bar.
        source = source->child("args");
      if (isVariable(source))
        names.push_back(source->text().str());
    }
  std::erase(names, "");
  for (std::string &name : names)
    name += ".sampler";
  return names;
}

/// The sampler's class as the file can name it, with an import added to `splices` if it needs one.
std::string nameSamplerClass(const Syntax &call, Splices &splices) {
  const Syntax &function = *call.child("func");
  if (function.kind == "Attribute")
    return function.child("value")->text().str() + ".DistributedSampler";
  const auto imports = [&](llvm::StringRef name) {
    return call.source->root().find(
        [&](const Syntax &node) { return node.kind == "alias" && node.name == name; });
  };
  if (const auto beside = imports("DataLoader");
      !beside.empty() && imports("DistributedSampler").empty())
    splices.push_back({call.source, beside[0]->end, beside[0]->end, ", DistributedSampler"});
  return "DistributedSampler";
}

} // namespace

Proposal addSampler(const Subject &subject, const Finding &finding) {
  Proposal proposal =
      changeOfTraining("distributed-sampler", "give the loader a DistributedSampler",
                       "each rank gets its own part of the data, so an epoch has fewer steps");
  const Loader *loader = loaderOf(subject, finding);
  const Syntax *call = loader != nullptr ? callOf(subject, loader->stack, "DataLoader") : nullptr;
  if (call == nullptr || loader->sampler != Loader::Sampler::other ||
      call->keyword("sampler") != nullptr || call->keyword("batch_sampler") != nullptr)
    return proposal;
  const Syntax *named = call->keyword("dataset");
  const Syntax *dataset = named != nullptr ? named->child("value") : call->child("args");
  if (!isVariable(dataset))
    return proposal;

  Splices splices;
  const Syntax *shuffle = call->keyword("shuffle");
  const std::string shuffles = shuffle != nullptr ? shuffle->child("value")->text().str() : "False";
  const std::string sampler = nameSamplerClass(*call, splices) + "(" + dataset->text().str() +
                              (shuffles == "True" ? "" : ", shuffle=" + shuffles) + ")";
  splices.push_back(shuffle != nullptr ? replace(*shuffle, "sampler=" + sampler)
                                       : setKeyword(*call, "sampler", sampler));
  if (shuffles == "False" || epochLoops(subject, *loader).empty())
    proposal.addWay(splices);
  else
    addSetEpoch(proposal, subject, *loader, samplersOfLoader(subject, *loader), splices);
  return proposal;
}

Proposal divideOnce(const Subject &subject, const Finding &finding) {
  Proposal proposal =
      changeOfTraining("drop-sampler", "leave the division of the data to the framework",
                       "an epoch covers all the data, and so has more steps");
  const Loader *loader = loaderOf(subject, finding);
  const Syntax *call = loader != nullptr ? callOf(subject, loader->stack, "DataLoader") : nullptr;
  if (call == nullptr || loader->rebuilt_at == kNone || call->keyword("sampler") == nullptr ||
      call->keyword("shuffle") != nullptr || loader->shares.empty() ||
      loader->shares[0].epochs.empty())
    return proposal;
  const bool shuffles = loader->shares[0].epochs[0].is_shuffled;
  proposal.addWay(
      {replace(*call->keyword("sampler"), shuffles ? "shuffle=True" : "shuffle=False")});
  return proposal;
}

Proposal callSetEpoch(const Subject &subject, const Finding &finding) {
  Proposal proposal = changeOfTraining("set-epoch", "call set_epoch before each epoch",
                                       "each epoch has another order, and other shards");
  const Loader *loader = loaderOf(subject, finding);
  if (loader == nullptr || loader->sampler != Loader::Sampler::distributed)
    return proposal;
  std::vector<std::string> samplers = samplersOfLoader(subject, *loader);
  if (const auto own = variableHolding(callOf(subject, loader->sampler_at, "Sampler"));
      !own.empty())
    samplers.insert(samplers.begin(), own);
  addSetEpoch(proposal, subject, *loader, samplers);
  return proposal;
}

Proposal gatherWithGradient(const Subject &subject, const Finding &finding) {
  Proposal proposal =
      changeOfTraining("sync-grads", "pass sync_grads=True",
                       "gradient flows back to every rank, which costs a collective in backward");
  // Lightning's takes only the tensor, where torch's takes the list to fill as well.
  const Syntax *call = subject.at(finding.location.place, [](const Syntax &node) {
    return node.callee() == "all_gather" && node.all("args").size() == 1;
  });
  if (call != nullptr)
    proposal.addWay({setKeyword(*call, "sync_grads", "True")});
  return proposal;
}

Proposal countAcrossDevices(const Subject &subject) {
  constexpr const char *kOption = "average_tokens_across_devices";
  Proposal proposal =
      changeOfTraining("average-tokens", std::string("pass ") + kOption + "=True",
                       "every token weighs the same, which costs a small collective in each step");
  for (const Source *source : subject.sources())
    for (const Syntax *call : source->root().find([&](const Syntax &node) {
           return node.keyword(kOption) != nullptr || endsWith(node.callee(), "TrainingArguments");
         }))
      proposal.addWay({setKeyword(*call, kOption, "True")});
  return proposal;
}

} // namespace ddplint
