"""A rank process: builds the job, then runs the steps that the explorer asks for."""

from __future__ import annotations

import gc

from ddplint.explore.link import Link
from ddplint.explore.protocol import Job, NeedsSecondRank
from ddplint.observe.python_draws import PythonDraws
from ddplint.observe.session import Session
from ddplint.programs import job as job_loader


def serve(job: Job, rank: int, link: Link, draws: PythonDraws, alone: bool) -> None:
    def on_rank_dependence(error: NeedsSecondRank) -> None:
        if alone:
            link.ask("restart", error)  # Never answered: the explorer ends this process.

    try:
        session = Session(job, rank, draws, link.exchange, on_rank_dependence)
    except BaseException as error:
        link.send("failed", job_loader.explain(error))
        return
    if alone:  # It stands for both ranks, so their constructors have met already.
        session.recorder.events.clear()
    gc.freeze()  # A collection in a fork would touch, and so copy, every page.
    link.send("done", None)
    while True:
        command, argument = link.next_command()
        if command == "step":
            link.report(session.run_step(argument))
        elif command == "undo":
            session.undo()
        else:
            link.send("done", session.owners())
