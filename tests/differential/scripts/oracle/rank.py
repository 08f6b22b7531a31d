"""One rank of the oracle. It runs the script on plain Gloo, and writes down what the referee needs."""

import functools
import json
import os
import pickle
import random
import resource
import runpy
import signal
import sys
import tempfile
import time
import traceback

import torch
import torch.distributed as dist

from differential.scripts.oracle.referee import Call, Ending, Record
from differential.scripts.oracle.training import Training

# For each operator, the argument whose sizes all ranks must agree on.
COLLECTIVES = {
    "_allgather_base_": "input_tensor",
    "_reduce_scatter_base_": "input_tensor",
    "allgather_": "input_tensors",
    "allgather_into_tensor_coalesced_": "inputs",
    "allreduce_": "tensors",
    "barrier": None,
    "broadcast_": "tensors",
    "gather_": "input_tensors",
    "reduce_": "tensors",
    "reduce_scatter_": "output_tensors",
    "scatter_": "output_tensors",
}
SECONDS_PER_BACKWARD = 60


def script_lines(frames, script):
    return [line for frame, line in frames if frame.f_code.co_filename == script]


def log_collectives(script, log):
    """Log each call before Gloo gets it, since Gloo may abort. The dispatcher sees the C++ reducer's too."""
    library = torch.library.Library("c10d", "IMPL")
    this_key = torch._C.DispatchKey.BackendSelect

    def intercept(operator, compared):
        names = [argument.name for argument in operator._schema.arguments]

        def kernel(keys, *arguments, **options):
            given = dict(zip(names, arguments, strict=False))
            group = dist.ProcessGroup.unbox(given["process_group"])
            tensors = given[compared] if compared else []
            sizes = [f"{t.numel()} {t.dtype}" for t in (tensors if isinstance(tensors, list) else [tensors])]
            root = [f"root {given['root_rank']}"] if "root_rank" in given else []
            members = dist.get_process_group_ranks(group)
            call = Call(
                f"{group.group_name} {members}",
                members,
                f"{operator._opname.strip('_')}({', '.join(sizes + root)})",
                script_lines(traceback.walk_stack(sys._getframe()), script),
            )
            log.write(json.dumps(call) + "\n")
            return operator.redispatch(keys.remove(this_key), *arguments, **options)

        library.impl(operator, kernel, this_key.name, with_keyset=True)

    for name, compared in COLLECTIVES.items():
        intercept(getattr(torch.ops.c10d, name).default, compared)
    return library


def speed_up_clocks(rank):
    """Let minutes pass with each backward, a little more on each higher rank, as in a long job."""
    backward, gained = torch.Tensor.backward, 0

    def timed_backward(*arguments, **options):
        nonlocal gained
        gained += SECONDS_PER_BACKWARD * (1 + rank / 3)
        return backward(*arguments, **options)

    torch.Tensor.backward = timed_backward
    for name in ("time", "monotonic", "perf_counter"):
        setattr(time, name, functools.partial(lambda clock: clock() + gained, getattr(time, name)))


def run(script, variables, stem):
    os.environ.update({name: str(value) for name, value in variables.items()})
    os.chdir(script.parent)
    tempfile.tempdir = str(stem.parent)  # A rank is killed, and so cannot tidy up.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Gloo's network thread spins on a lock whose holder it has preempted. A batch thread preempts no one.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    # Processes that were started apart would draw different numbers.
    random.seed(7919 + variables["RANK"])
    torch.default_generator.manual_seed(7919 + variables["RANK"])
    speed_up_clocks(variables["RANK"])
    training = Training()
    sys.argv = [str(script)]
    with stem.with_suffix(".calls").open("w", buffering=1) as log:
        _registered = log_collectives(str(script), log)
        try:
            runpy.run_path(str(script), run_name="__main__")
            ending = training.ending()
        except (Exception, SystemExit) as error:  # Whatever the script raises is a result.
            lines = script_lines(traceback.walk_tb(error.__traceback__), str(script))
            ending = Ending(error=f"{type(error).__name__}: {error}", lines=lines)
        stem.with_suffix(".partial").write_bytes(pickle.dumps(ending))
        stem.with_suffix(".partial").rename(stem.with_suffix(".end"))
        signal.pause()  # The connections stay open, so that a peer waits as it would under NCCL.


def read_record(stem):
    calls = [Call(*json.loads(line)) for line in stem.with_suffix(".calls").read_text().splitlines()]
    end = stem.with_suffix(".end")
    return Record(calls, pickle.loads(end.read_bytes()) if end.exists() else None)
