// The TorchScript front end: from an archive to a graph.
#pragma once

#include "graph/graph.h"

#include <filesystem>
#include <string>
#include <vector>

namespace ddplint {

struct ArchiveOptions {
  std::string python;              ///< The interpreter that has the user's torch.
  std::vector<std::string> loss;   ///< The outputs that count as loss; all of them if empty.
  std::vector<std::string> inputs; ///< `NAME`, `NAME=None` or `NAME=SHAPE[:DTYPE]`.
};

/// Reads `archive` with libtorch and analyses every path through its `forward`.
/// Throws InputError if the file is no TorchScript archive or an option does not fit it.
Graph readArchive(const std::filesystem::path &archive, const ArchiveOptions &options);

} // namespace ddplint
