// The graph's file form, which docs/graph-format.md describes.
#pragma once

#include "graph/graph.h"

#include <string>
#include <string_view>

namespace ddplint {

inline constexpr int kGraphVersion = 2;

/// Throws InputError if `text` is no graph, is damaged or is of a newer version.
Graph parseGraph(std::string_view text);

std::string formatGraph(const Graph &graph);

} // namespace ddplint
