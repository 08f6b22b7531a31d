// The fuzzers' own entry points, on their seeds and on what they have found.
#include "fuzz/readers.h"

#include "support/files.h"

#include <gtest/gtest.h>

namespace ddplint {
namespace {

std::string seed(const std::string &name) { return readFile(DDPLINT_FIXTURES "/" + name); }

/// The graph that has every field, with the first `old` in it replaced.
bool acceptsGraphWith(const std::string &old, const std::string &replacement) {
  std::string text = seed("formats/0.1.0/every_field.json");
  return fuzz::graph(text.replace(text.find(old), old.size(), replacement));
}

TEST(Fuzzers, GetPastTheReadersOnTheirSeeds) {
  EXPECT_TRUE(fuzz::graph(seed("formats/0.1.0/every_field.json")));
  EXPECT_TRUE(fuzz::baseline(seed("formats/0.1.0/baseline.json")));
  EXPECT_TRUE(fuzz::log(seed("logs/gloo/unfinished.log")));
  EXPECT_TRUE(fuzz::log(seed("logs/nccl/rank_behind.log")));
}

TEST(Fuzzers, ANumberThatDoesNotFitIsRefused) {
  EXPECT_FALSE(acceptsGraphWith(R"("line": 7)", R"("line": 1e300)"));
  EXPECT_FALSE(acceptsGraphWith(R"("execution": 0)", R"("execution": 4294967296)"));
  EXPECT_FALSE(acceptsGraphWith(R"("starts": [[0, 0]])", R"("starts": [[0, 0.5]])"));
  EXPECT_FALSE(acceptsGraphWith(R"("version": 1)", R"("version": 4294967297)"));
  EXPECT_FALSE(acceptsGraphWith(R"("number": 1)", R"("number": 9223372036854775807)"));
}

} // namespace
} // namespace ddplint
