#include "rules/frameworks.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// A null spelling means that the framework does not pass the flag on.
struct Framework {
  const char *package;
  const char *find_unused;
  const char *static_graph;
  const char *without_find_unused = "";
};

constexpr const char *kLightningFind = R"(strategy="ddp_find_unused_parameters_true")";
constexpr const char *kLightningStatic = "strategy=DDPStrategy(static_graph=True)";

// A framework comes before those that it is built on.
constexpr std::array<Framework, 11> kFrameworks{{
    {"transformers", "TrainingArguments(ddp_find_unused_parameters=True)",
     "TrainingArguments(ddp_static_graph=True)",
     "TrainingArguments(ddp_find_unused_parameters=False)"},
    {"accelerate",
     "Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])",
     "Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(static_graph=True)])"},
    {"lightning", kLightningFind, kLightningStatic},
    {"pytorch_lightning", kLightningFind, kLightningStatic},
    {"lightning_fabric", kLightningFind, kLightningStatic},
    {"fairseq", "--find-unused-parameters", nullptr},
    {"determined", nullptr, nullptr},
    {"mmengine",
     "model_wrapper_cfg=dict(type='MMDistributedDataParallel', find_unused_parameters=True)",
     "model_wrapper_cfg=dict(type='MMDistributedDataParallel', static_graph=True)"},
    {"detectron2", "create_ddp_model(model, find_unused_parameters=True)",
     "create_ddp_model(model, static_graph=True)"},
    {"open_clip_train", nullptr, "--ddp-static-graph"},
    {"torch", "find_unused_parameters=True", "static_graph=True"},
}};

const Framework &frameworkOf(const Wrapper &wrapper) {
  // The user's own call of the constructor takes torch's spelling, whatever called their code.
  const auto isKnown = [](const std::string &package) {
    return llvm::any_of(kFrameworks,
                        [&](const Framework &each) { return package == each.package; });
  };
  if (!wrapper.built_by.empty() && isKnown(wrapper.built_by.front()))
    for (const Framework &framework : kFrameworks)
      if (llvm::is_contained(wrapper.built_by, framework.package))
        return framework;
  return kFrameworks.back();
}

/// detectron2 builds DDP in create_ddp_model, and the flags are up to whoever calls that.
const Framework &detectron2Caller(const Graph &graph, const Wrapper &wrapper) {
  static constexpr Framework kLazyConfig{"detectron2", "train.ddp.find_unused_parameters=True",
                                         "train.ddp.static_graph=True"};
  static constexpr Framework kDefaultTrainer{"detectron2", nullptr, nullptr};
  if (wrapper.stack == kNone || graph.stacks[wrapper.stack].size() < 2)
    return frameworkOf(wrapper);
  const Stack &stack = graph.stacks[wrapper.stack];
  const Frame &helper = graph.frames[stack[0]], &caller = graph.frames[stack[1]];
  if (caller.text.find("train.ddp") != std::string::npos)
    return kLazyConfig;
  // DefaultTrainer shares a file with create_ddp_model, and passes it neither flag.
  return caller.file == helper.file ? kDefaultTrainer : frameworkOf(wrapper);
}

} // namespace

std::optional<std::string> spellSetting(const Graph &graph, const Wrapper &wrapper,
                                        Setting setting) {
  const bool is_detectron2 = std::string_view(frameworkOf(wrapper).package) == "detectron2";
  const Framework &framework =
      is_detectron2 ? detectron2Caller(graph, wrapper) : frameworkOf(wrapper);
  if (setting == Setting::plain)
    return wrapper.setting == Setting::find_unused_parameters ? framework.without_find_unused : "";
  const char *spelling =
      setting == Setting::static_graph ? framework.static_graph : framework.find_unused;
  return spelling != nullptr ? std::optional<std::string>(spelling) : std::nullopt;
}

bool isBuiltByFramework(const Wrapper &wrapper) {
  return &frameworkOf(wrapper) != &kFrameworks.back();
}

} // namespace ddplint
