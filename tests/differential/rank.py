"""One rank of the oracle: a long-lived process that trains job after job and reports what it saw."""

import contextlib
import gc
import os
import random
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from differential.lockstep import Peer, join_group
from differential.real_ddp import RankLog, Save


class Unwrapped(torch.nn.Module):
    """Stands in for DDP in the reference run, which yields each rank's own gradients."""

    def __init__(self, module):
        super().__init__()
        self.module = module
        self.no_sync = contextlib.nullcontext

    def forward(self, *args, **kwargs):
        return self.module(*args, **kwargs)


class JobLoader:
    """Builds a job afresh for each run, so that no run sees another's state."""

    def __init__(self):
        self.source = self.code = self.scripted_module = None

    def build(self, path):
        source = (path, Path(path).read_text())
        if source != self.source:
            self.code = compile(source[1], path, "exec")
            self.source, self.scripted_module = source, None
        module = self.scripted_module
        if module is None:
            module = sys.modules["job_under_test"] = types.ModuleType("job_under_test")
            module.__file__ = path
            exec(self.code, vars(module))
        reseed(0)
        model, step = module.job()
        if isinstance(model, torch.jit.ScriptModule):
            # TorchScript compiles once per class, and compiling costs more than all the runs.
            self.scripted_module = module
            # A real job's first step is not optimised, and the optimiser changes which hooks fire.
            model._c._get_method("forward")._debug_flush_compilation_cache()
        return model, step


def reseed(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def registered_parameters(model):
    ignored = set(getattr(model, "_ddp_params_and_buffers_to_ignore", ()))
    return {
        name: parameter
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and (name if "." in name else "." + name) not in ignored
    }


def modules_in_plain_containers(model):
    """Modules that the model holds without registering them. They train too, so they must stay in step."""
    for module in model.modules():
        for attribute, value in vars(module).items():
            if attribute[0] != "_" and isinstance(value, list | tuple | dict):
                items = value.values() if isinstance(value, dict) else value
                yield from (item for item in items if isinstance(item, torch.nn.Module))


def flat_gradient(parameter):
    gradient = parameter.grad
    if gradient is None:
        return torch.zeros(parameter.numel())
    return (gradient.to_dense() if gradient.is_sparse else gradient).flatten()


def watch_hooks(parameters, fired):
    """Listen where DDP does: on the accumulator nodes, which live only while the result is kept."""
    nodes = [torch.autograd.graph.get_gradient_edge(parameter).node for parameter in parameters.values()]
    for name, node in zip(parameters, nodes, strict=True):
        node.register_hook(lambda *_, name=name: fired.add(name))
    return nodes


def train(model, step, run, rank, log):
    fired = set()
    if run.options is None:
        parameters = registered_parameters(model)
        log.registered = list(parameters)
        _nodes = watch_hooks(parameters, fired)
        wrapper = Unwrapped(model)
    else:
        wrapper = DistributedDataParallel(model, **run.options)
    holders = [model, *modules_in_plain_containers(model)]
    for index in range(run.steps):
        reseed(1 + 10_000 * run.seed + 2 * index + rank)
        loss = step(wrapper)
        if loss is not None:
            loss.backward()
        current = [parameter for holder in holders for parameter in holder.parameters()]
        with torch.no_grad():
            log.gradients.append(torch.cat([flat_gradient(p) for p in current]).float().numpy())
        for parameter in current:
            parameter.grad = None
        log.fired.append(frozenset(fired))
        fired.clear()


def serve(rank, store_file, requests, peer_connection):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    peer, loader = Peer(peer_connection), JobLoader()
    join_group(store_file, rank, peer)
    gc.freeze()  # Otherwise every full collection walks all of torch.
    while True:
        request, log = requests.recv(), RankLog()
        try:
            model, step = loader.build(request.path)
            if not isinstance(request, Save):
                train(model, step, request, rank, log)
            elif rank == 0:
                model.save(request.archive)
        except Exception as error:  # Whatever the job raises is a result.
            log.error = f"{type(error).__name__}: {error}"
        log.stall = peer.end_run()
        requests.send(log)
