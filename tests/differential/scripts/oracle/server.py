"""Reads scripts from standard input, forks the ranks of each, and prints the outcomes. One JSON line each."""

import contextlib
import dataclasses
import gc
import importlib
import json
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

import psutil
import torch.distributed as dist

from differential.scripts.oracle import rank, referee
from differential.scripts.oracle.stillness import wait_until_still

LOOPBACK = "127.0.0.1"
# Every rank of every script would otherwise spend seconds on these.
PRELOADED = ("torch._dynamo", "torch.distributed.checkpoint.state_dict", "torch.distributed.fsdp")
# Ranks that connect also wait with time limits, as for a host's name. That looks like a hang for a while.
PATIENCE_WHILE_CONNECTING = 20


def host_store(listener):
    """The ranks meet through a store that none of them owns, as under torchrun."""
    port = listener.getsockname()[1]
    _store = dist.TCPStore(
        LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.fileno()
    )
    signal.pause()


def environment(number, nodes, per_node, port):
    return {
        "RANK": number,
        "WORLD_SIZE": nodes * per_node,
        "LOCAL_RANK": number % per_node,
        "LOCAL_WORLD_SIZE": per_node,
        "GROUP_RANK": number // per_node,
        "GROUP_WORLD_SIZE": nodes,
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": port,
        "TORCHELASTIC_USE_AGENT_STORE": True,
        "TORCHELASTIC_RESTART_COUNT": 0,
    }


def launch(source, nodes, per_node, patience=1):
    """Run the script until no rank can go on, and return each rank's record."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as name, socket.create_server((LOOPBACK, 0)) as listener:
        script = Path(name, "work", "train.py")
        script.parent.mkdir()
        script.write_text(source)
        stems = [Path(name, str(number)) for number in range(nodes * per_node)]
        processes = [fork.Process(target=host_store, args=(listener,))]
        for number, stem in enumerate(stems):
            variables = environment(number, nodes, per_node, listener.getsockname()[1])
            processes.append(fork.Process(target=rank.run, args=(script, variables, stem)))
        try:
            for process in processes:
                process.start()
            wait_until_still(lambda: all(stem.with_suffix(".end").exists() for stem in stems), patience)
        finally:
            for descendant in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    descendant.kill()
        for process in processes:
            process.join()
        return [rank.read_record(stem) for stem in stems]


def load_deepspeed():
    os.environ["DS_ACCELERATOR"] = "cpu"
    with contextlib.redirect_stdout(sys.stderr):  # The answers go there, and DeepSpeed keeps it for its log.
        # It would compile an operator that Gloo does not need.
        importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None


def observe(source, nodes, per_node, reference):
    if "import deepspeed" in source:
        load_deepspeed()
    records = launch(source, nodes, per_node)
    if not any(referee.first_disagreements(records)) and not all(record.ending for record in records):
        records = launch(source, nodes, per_node, PATIENCE_WHILE_CONNECTING)
    outcome = referee.failure(records) or referee.silent_fault(records)
    if not outcome and reference:
        outcome = referee.wrong_update(records, launch(reference, nodes, per_node))
    return outcome or referee.Outcome("ok")


if __name__ == "__main__":
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # Otherwise each rank's first full collection copies all of torch's pages.
    for request in sys.stdin:
        print(json.dumps(dataclasses.asdict(observe(*json.loads(request)))), flush=True)
