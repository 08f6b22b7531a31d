#include "engine/graphs.h"
#include "support/error.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

namespace ddplint {
namespace {

std::string complaint(const std::string &text) {
  try {
    parseGraph(text);
  } catch (const InputError &error) {
    return error.what();
  }
  return "none";
}

std::string withFields(const std::string &fields) {
  return R"({"format": "ddplint-graph", "version": 1, )" + fields + "}";
}

TEST(GraphFile, EverySampleSurvivesARoundTrip) {
  int samples = 0;
  for (const auto &entry : std::filesystem::directory_iterator(DDPLINT_FIXTURES "/graphs")) {
    const std::string text = readFile(entry.path());
    const auto rewritten = nlohmann::json::parse(formatGraph(parseGraph(text)));
    // A later release may add fields, but loses and changes none.
    for (const auto &change : nlohmann::json::diff(nlohmann::json::parse(text), rewritten))
      EXPECT_TRUE(change["op"] == "add" || change["path"] == "/version") << entry.path() << change;
    ++samples;
  }
  EXPECT_GT(samples, 0);
}

TEST(GraphFile, NamesWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{\"format\": ", "damaged"},
      {"[1]", "not a ddplint graph"},
      {R"({"format": "ddplint-graph", "version": 99})", "version 99"},
      {withFields(R"("wrappers": [{"parameters": [3]}])"), "`parameters` refers to entry 3"},
      {withFields(R"("executions": [{"nodes": [[1]]}])"), "`next` refers to entry 1"},
      {withFields(R"("executions": [{"events": [{"type": "dance"}]}])"), "\"dance\""},
      {withFields(R"("parameters": 7)"), "damaged"},
      {withFields(R"("wrappers": [{}], "starts": [[0, 0]])"), "no step"},
      {std::string(100000, '['), "levels deep"}};
  for (const auto &[text, cause] : cases)
    EXPECT_NE(complaint(text).find(cause), std::string::npos) << complaint(text);
}

} // namespace
} // namespace ddplint
