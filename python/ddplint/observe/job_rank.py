"""A rank process of a job function, under capture."""

from __future__ import annotations

import sys
from typing import Any

from torch import nn

from ddplint.explore.protocol import Job
from ddplint.explore.scheduler import Assignment
from ddplint.observe.draws.python_draws import PythonDraws
from ddplint.observe.session import Session
from ddplint.observe.values.hollow import mark_hollow
from ddplint.patches import stand_ins
from ddplint.programs import errors, seeds, sharded_job
from ddplint.programs import job as job_loader
from ddplint.programs.job_program import JobProgram
from ddplint.world.devices import devices


def serve(job: Job, assignment: Assignment, draws: PythonDraws) -> None:
    layout, is_hollow = assignment.layout, job.weights != "real" and not assignment.real_weights
    draws.rank = layout.ranks[assignment.position]
    session = Session(layout.ranks_per_node, is_hollow, draws, lambda _: assignment, sys.exit)
    program = JobProgram(session, draws.rank)
    if is_hollow:
        stand_ins.leave_weights_out()
    try:
        session.world.describe(1, layout.size)
        session.world.become_rank()
        session.install(program)
        session.world.join_for_job()
        devices.current = draws.rank  # As the script around a job would choose its GPU.
        seeds.seed_everything(0)
        model, step = job_loader.load(job, lambda: seeds.seed_everything(0))
        wrapper: Any = model
        if job.sharding:
            session.strategies.uses.has_own_sharding = False
            wrapper, step = sharded_job.shard(model, step, job.sharding)
        elif not session.strategies.models.is_sharded(model):
            wrapper = session.wrappers.wrap_job(model)
    except BaseException as error:
        assignment.link.send("failed", errors.describe(error, "job").text)
        return
    for parameter in wrapper.parameters() if job.weights == "hollow" else ():
        if not nn.parameter.is_lazy(parameter):
            mark_hollow(parameter)
    program.run(wrapper, step)
