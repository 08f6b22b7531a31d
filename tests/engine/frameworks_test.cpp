#include "rules/frameworks.h"

#include <gtest/gtest.h>

namespace ddplint {
namespace {

/// The flag for a wrapper that create_ddp_model, in file 0, built when this line called it.
std::optional<std::string> detectron2Flag(Id file, const std::string &line) {
  Graph graph;
  graph.frames = {{.file = 0, .function = "create_ddp_model"}, {.file = file, .text = line}};
  graph.stacks = {{0, 1}};
  return spellSetting(graph, {.stack = 0, .built_by = {"detectron2", "__main__"}},
                      Setting::find_unused_parameters);
}

TEST(Frameworks, Detectron2HasAConfigKeyOnlyUnderLazyConfig) {
  EXPECT_EQ(detectron2Flag(1, "net = create_ddp_model(net, **cfg.train.ddp)"),
            "train.ddp.find_unused_parameters=True");
  EXPECT_EQ(detectron2Flag(1, "net = create_ddp_model(net)"),
            "create_ddp_model(model, find_unused_parameters=True)");
  EXPECT_EQ(detectron2Flag(0, "net = create_ddp_model(net)"), std::nullopt);
}

} // namespace
} // namespace ddplint
