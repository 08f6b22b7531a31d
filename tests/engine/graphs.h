// Small graphs for tests, written in the file form.
#pragma once

#include "graph/graph_file.h"
#include "support/files.h"

#include <string>
#include <vector>

namespace ddplint {

inline Graph savedGraph(const std::string &name) {
  return parseGraph(readFile(std::string(DDPLINT_FIXTURES "/graphs/") + name + ".json"));
}

/// A model with parameters a and b, where each list of events is a step that any rank may take at
/// any time. Nodes 0 and 1 are the accumulators; 2 uses a, 3 uses b, and 4 uses both. Nodes 5, 6
/// and 7 are outputs of 2, 3 and 4; node 8 is a segment after 2, and 9 its output.
inline Graph graphOfSteps(const std::vector<std::string> &steps) {
  std::string executions;
  std::string edges;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const std::string comma = index == 0 ? "" : ",";
    executions += comma +
                  R"({"nodes": [0, 1, [0], [1], [0, 1], [2], [3], [4], [2], [8]], "events": [)" +
                  steps[index] + "]}";
    edges += comma + R"({"execution": )" + std::to_string(index) + "}";
  }
  return parseGraph(R"({"format": "ddplint-graph", "version": 1, "starts": [[0, 0]],
    "parameters": [{"name": "a"}, {"name": "b"}], "wrappers": [{"parameters": [0, 1]}],
    "executions": [)" +
                    executions + R"(], "steps": [)" + edges + "]}");
}

} // namespace ddplint
