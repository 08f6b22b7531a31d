// What the user can tell the TorchScript front end about an archive.
#pragma once

#include "graph/graph.h"

#include <string>
#include <vector>

namespace ddplint {

struct ArchiveOptions {
  std::string python;              ///< The interpreter that has the user's torch.
  std::vector<std::string> loss;   ///< The outputs that count as loss; all of them if empty.
  std::vector<std::string> inputs; ///< `NAME`, `NAME=None` or `NAME=SHAPE[:DTYPE]`.
};

} // namespace ddplint
