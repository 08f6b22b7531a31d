"""Makes each run in processes of its own, all forked from one import of torch and the libraries."""

from __future__ import annotations

import functools
import gc
import importlib
import json
import os
import shutil
import signal
import time
from pathlib import Path

from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

from ddplint.host import processes, sandbox, tasks
from ddplint.host.ledger import Ledger
from ddplint.observe.draws.python_draws import PythonDraws
from ddplint.patches import stand_ins
from ddplint.patches.torch_private import COMPILER
from ddplint.programs.preload import preload, preload_sharding
from ddplint.verify import script_command
from ddplint.verify.channel import Channel, pauses
from ddplint.verify.cluster import Cluster
from ddplint.verify.host import Host
from ddplint.verify.job_rank import run_job
from ddplint.verify.plan import Plan
from ddplint.verify.referee import Referee
from ddplint.verify.runtime import find_runtime

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SECONDS_FOR_ACCOUNT = 60
"""Past a run's timeout, for the referee to collect the ranks' stacks."""


def run_all(plan: Plan, folder: Path) -> None:
    cluster = Cluster(plan, folder)
    find_runtime(cuda=bool(cluster.gpus))
    draws = PythonDraws()
    draws.install()
    stand_ins.install(has_gpus=bool(cluster.gpus))
    forked = [run for run in plan.runs if run.kind != "script"]
    if forked and not cluster.gpus:  # A library may start CUDA, which does not survive a fork.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        importlib.import_module(COMPILER)  # DDP's constructor would, in every rank.
        preload(list({run.target: None for run in forked if run.kind == "job"}))
        preload_sharding({run.sharding for run in forked})
    gc.freeze()
    for index, run in enumerate(plan.runs):
        work = functools.partial(_make_run, plan, index, cluster, draws)
        task = tasks.Task(folder / str(index), work, run.timeout, _SECONDS_FOR_ACCOUNT)
        tasks.run([task])
        if task.file(".error").exists():
            return
        with sandbox.bypassed():  # Real weights take room.
            shutil.rmtree(task.file(".view"), ignore_errors=True)
    cluster.leave()


def _make_run(plan: Plan, index: int, cluster: Cluster, draws: PythonDraws, deadline: float) -> str:
    cluster.run_folder(index).mkdir()
    is_script = plan.runs[index].kind == "script"
    start = (
        script_command.prepare(plan, index, cluster, deadline)
        if is_script
        else functools.partial(run_job, plan, index, cluster, draws)
    )

    def become_rank(rank: int) -> None:
        processes.end_with_parent()
        log = os.open(f"{cluster.stem(index, rank)}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for number in _STOP_SIGNALS:  # torch's launcher's handlers would turn these into exceptions.
            signal.signal(number, signal.SIG_DFL)
        start(rank)

    context = start_processes(
        name="verify",
        entrypoint=become_rank,
        args={local: (rank,) for local, rank in enumerate(cluster.own_ranks)},
        envs={local: cluster.environment(rank) for local, rank in enumerate(cluster.own_ranks)},
        logs_specs=DefaultLogsSpecs(log_dir=os.devnull),
        start_method="fork",
    )
    channel = Channel(cluster.open_store(index))
    pids = context.pids()
    host = Host(
        channel,
        {rank: (pids[local], cluster.stem(index, rank)) for local, rank in enumerate(cluster.own_ranks)},
    )
    if 0 in cluster.own_ranks:
        ledger = Ledger(cluster.ranks)
        referee = Referee(channel, ledger, cluster.ranks, plan.stall_timeout, deadline - time.monotonic())
        account = referee.watch(host.look) | cluster.describe()
        channel.publish("account", account)
    else:
        for _ in pauses():
            host.look()
            if account := channel.look("account") or {}:
                break
    return json.dumps(account, ensure_ascii=False)
