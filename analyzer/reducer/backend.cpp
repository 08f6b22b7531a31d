#include "reducer/backend.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {

bool isNccl(const Graph &graph, const std::string &group) {
  const Group *found = findGroup(graph, group);
  return found != nullptr && found->backend == Group::Backend::nccl;
}

Rejection rejectionOf(const Graph &graph, const Collective &collective) {
  if (!isNccl(graph, collective.group))
    return Rejection::none;
  // Backend.backend_capability in torch/distributed/distributed_c10d.py gives NCCL only "cuda".
  if (collective.gpu == kHost)
    return Rejection::host_tensor;
  // The rest is in torch/csrc/distributed/c10d: check_gpu_single_tensor and allreduce_sparse,
  if (collective.sparse)
    return Rejection::sparse_tensor;
  // the table ncclDataType,
  if (llvm::is_contained(std::array{"int16", "uint16"}, collective.dtype))
    return Rejection::dtype;
  // getNcclReduceOp,
  if (llvm::is_contained(std::array{"BAND", "BOR", "BXOR"}, collective.reduction))
    return Rejection::reduction;
  // and ProcessGroupNCCL::recvAnysource.
  if (collective.operation == "recv" && collective.peer == kNone)
    return Rejection::any_source;
  return Rejection::none;
}

Rejection rejectionOf(const World &world, const GpuUse &use) {
  // A node may have more GPUs than ranks, so only the launch's own rank is taken for a mistake.
  if ((use.visible != kNone && use.gpu >= use.visible) ||
      (use.is_rank && use.gpu >= world.ranks_per_node))
    return Rejection::absent_gpu;
  // _pre_forward in torch/nn/parallel/distributed.py moves the inputs to device_ids[0].
  if (use.role == GpuUse::Role::device_ids && use.model && use.model != use.gpu)
    return Rejection::inputs_elsewhere;
  return Rejection::none;
}

/// initTransportsRank in NCCL's src/init.cc refuses that: "Duplicate GPU detected".
bool shareGpu(const Graph &graph, Id rank, const Collective &mine, Id other,
              const Collective &theirs) {
  const auto nodeOfRank = [&](Id each) {
    return graph.world.ranks[each] / graph.world.ranks_per_node;
  };
  return mine.gpu >= 0 && mine.gpu == theirs.gpu && nodeOfRank(rank) == nodeOfRank(other) &&
         isNccl(graph, mine.group);
}

} // namespace ddplint
