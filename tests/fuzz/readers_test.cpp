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
  EXPECT_TRUE(fuzz::dump(seed("logs/dumps/one_ahead/trace_0")));
  EXPECT_TRUE(fuzz::dump(seed("logs/dumps/one_behind_json/trace_0.json")));
}

TEST(Fuzzers, APickleThatIsCutAnywhereIsRefused) {
  const std::string whole = seed("logs/dumps/one_behind/trace_1");
  for (std::size_t length = 0; length < whole.size(); length += 7)
    EXPECT_FALSE(fuzz::dump(whole.substr(0, length))) << length;
}

TEST(Fuzzers, ANumberThatDoesNotFitIsRefused) {
  EXPECT_FALSE(acceptsGraphWith(R"("line": 7)", R"("line": 1e300)"));
  EXPECT_FALSE(acceptsGraphWith(R"("execution": 0)", R"("execution": 4294967296)"));
  EXPECT_FALSE(acceptsGraphWith(R"("starts": [[0, 0]])", R"("starts": [[0, 0.5]])"));
  EXPECT_FALSE(acceptsGraphWith(R"("version": 1)", R"("version": 4294967297)"));
  EXPECT_FALSE(acceptsGraphWith(R"("number": 1)", R"("number": 9223372036854775807)"));
  EXPECT_FALSE(acceptsGraphWith(R"("line": 7)", R"("line": -2147483648)"));
}

TEST(Fuzzers, ASegmentThatLeadsBackToItselfIsRefused) {
  const auto accepts = [](const std::string &captured) {
    return fuzz::graph(R"({"format": "ddplint-graph", "version": 1, "parameters": [{"name": "a"}],
      "wrappers": [{"parameters": [0]}], "steps": [{"execution": 0}], "starts": [[0, 0]],
      "executions": [{"nodes": [0, [0], [], [2]],
        "events": [{"type": "forward", "outputs": [{"node": 1}, {"node": 3}]},
                   {"type": "run", "roots": [1]}],
        "segments": [{"node": 2, "captured": )" +
                       captured + "}]}]}");
  };
  EXPECT_TRUE(accepts("[0]"));
  EXPECT_FALSE(accepts("[1]"));
}

} // namespace
} // namespace ddplint
