// What NCCL and a node's GPUs do not take. Each rule names its place in torch's or NCCL's source.
#pragma once

#include "reducer/failure.h"

namespace ddplint {

bool isNccl(const Graph &graph, const std::string &group);

Rejection rejectionOf(const Graph &graph, const Collective &collective);
Rejection rejectionOf(const World &world, const GpuUse &use);

/// Whether two ranks bring one GPU to a collective of NCCL's.
bool shareGpu(const Graph &graph, Id rank, const Collective &mine, Id other,
              const Collective &theirs);

} // namespace ddplint
