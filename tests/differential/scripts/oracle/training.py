"""Watches what one rank trains and what it trains on. It issues no collective."""

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

from differential.scripts.oracle.referee import Ending, Pass

BATCHES_KEPT = 32


def content(tensor):
    return tensor.detach().numpy().tobytes()


def state_of(model):
    """All that must be equal on the replicas. Batch norm's running statistics may differ."""
    yield from model.named_parameters()
    for prefix, module in model.named_modules():
        if not isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            yield from module.named_buffers(prefix, recurse=False)


def is_shard(parameter):
    return isinstance(parameter, DTensor) or getattr(parameter, "_fsdp_flattened", False)


def own_values(parameter, rank):
    """The values that this rank adds to a list that has each of the model's weights once."""
    if isinstance(parameter, DTensor):
        places = zip(parameter.placements, parameter.device_mesh.get_coordinate(), strict=True)
        is_copy = any(placement.is_replicate() and index for placement, index in places)
        return [] if is_copy else parameter.to_local().flatten().tolist()
    return parameter.flatten().tolist() if is_shard(parameter) or rank == 0 else []


class Training:
    def __init__(self):
        self.models = []
        self.replicas = []
        self.optimizer = None
        self.partitions = {}
        self.rank = None
        self.batches = []
        self.passes = []
        self.watch_wrappers()
        self.watch_samplers()
        register_optimizer_step_pre_hook(self.note_update)

    def note_update(self, optimizer, *_):
        self.optimizer, self.rank = optimizer, dist.get_rank()
        # DeepSpeed gives the optimizer flat parts of the weights, which it may take back after the step.
        for tensor in (each for group in optimizer.param_groups for each in group["params"]):
            if not self.models and type(tensor) is torch.Tensor:
                self.partitions[id(tensor)] = tensor

    def note_batch(self, _, inputs):
        if torch.is_grad_enabled() and len(self.batches) < BATCHES_KEPT:
            self.batches.append({content(row) for row in inputs[0]})

    def watch_wrappers(self):
        construct = DistributedDataParallel.__init__

        def watched(wrapper, *arguments, **options):
            construct(wrapper, *arguments, **options)
            wrapper.register_forward_pre_hook(self.note_batch)
            self.models.append(wrapper.module)
            self.replicas = dist.get_process_group_ranks(wrapper.process_group)

        DistributedDataParallel.__init__ = watched

    def watch_samplers(self):
        iterate = BatchSampler.__iter__

        def watched(batches):
            sampler, indices, trains = batches.sampler, [], torch.is_grad_enabled()
            for batch in iterate(batches):
                indices += batch
                yield batch
            if trains and isinstance(sampler, DistributedSampler):
                self.passes.append(Pass(indices, len(sampler.dataset), sampler.shuffle))
            elif trains and isinstance(sampler, RandomSampler):
                self.passes.append(Pass(indices, len(sampler.data_source), shuffled=True))

        BatchSampler.__iter__ = watched

    def ending(self):
        if self.partitions:
            return Ending(weights=[value for part in self.partitions.values() for value in part.tolist()])
        groups = self.optimizer.param_groups if self.optimizer else []
        trained = [parameter for group in groups for parameter in group["params"]]
        state = {
            f"{name} of model {number}": tensor
            for number, model in enumerate(self.models)
            for name, tensor in state_of(model)
        }
        wrapped = set(map(id, state.values()))
        state |= {f"trained tensor {n}": each for n, each in enumerate(trained) if id(each) not in wrapped}
        return Ending(
            replicas=self.replicas,
            state={name: content(tensor) for name, tensor in state.items() if not is_shard(tensor)},
            weights=[value for parameter in trained for value in own_values(parameter, self.rank)],
            batches=self.batches,
            passes=self.passes,
        )
