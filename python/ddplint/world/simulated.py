"""A world of which only a few ranks run, as forks that the explorer commands."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from ddplint.explore.link import Link
from ddplint.explore.protocol import ON_HOST, Fields, Gap, Layout, Restart
from ddplint.explore.scheduler import Assignment
from ddplint.observe.recorder import Recorder
from ddplint.observe.sites import here
from ddplint.observe.values import taint
from ddplint.patches import checkpoints, torch_private
from ddplint.world.backend import Backend
from ddplint.world.calls import Call
from ddplint.world.devices import devices
from ddplint.world.world import Group, World

ALWAYS_RUN = 4
"""A world of so many ranks is run whole."""
MAX_RUN = 16


class SimulatedWorld(World):
    link: Link
    layout: Layout
    position: int
    """Of this rank, among those that are run."""

    def __init__(
        self,
        gpus: int,
        recorder: Recorder,
        assign: Callable[[Layout], Assignment],
        give_up: Callable[[str], NoReturn],
    ) -> None:
        """`assign` makes this process one of the ranks. `give_up` ends the check before that has happened."""
        super().__init__(gpus)
        self.recorder, self._assign, self._give_up = recorder, assign, give_up
        self.backend = Backend(self, recorder)
        self.stand_ins = functools.cache(self._stand_ins)
        self.set_gpus(gpus)
        devices.on_naming = functools.partial(self.note_gpu, "selected")

    def install(self) -> None:
        super().install()
        checkpoints.install(lambda: None if self.rank is None else self.layout)

    def set_gpus(self, count: int) -> None:
        super().set_gpus(count)
        devices.list_all(count)

    def _split(self, size: int, may_leave_node: bool) -> int:
        per_node = min(self.ranks_per_node, size)
        # Rank 1 stands for the ordinary ones. The last and a node's first are what scripts single out.
        suspects = range(size) if size <= ALWAYS_RUN else {0, 1, size - 1, per_node * may_leave_node % size}
        assignment = self._assign(Layout(size, per_node, tuple(sorted(suspects))))
        self.layout, self.position, self.link = assignment.layout, assignment.position, assignment.link
        return self.layout.ranks[self.position]

    def _rendezvous(self, size: int) -> dict[str, Any]:
        if size != self.layout.size:
            self.restart(Restart(size=size))
        return {"store": torch_private.FakeStore(), "world_size": size}

    def _backend_for(self, asked: str) -> str:
        return "fake"

    def refuse(self, message: str) -> NoReturn:
        if self.rank is not None:
            self.link.ask("failed", message)
        self._give_up(message)

    def restart(self, restart: Restart) -> None:
        self.link.ask("restart", restart)  # Never answered: the explorer ends this process.

    def depends_on_rank(self) -> None:
        super().depends_on_rank()
        if self.rank is not None and self.layout.is_alone and self.link.is_ours:
            self.restart(Restart(ranks=(1,)))

    def _on_group(self, group: Group, is_default: bool) -> None:
        if not is_default and len(group.members) > 1:
            self.depends_on_rank()
            if not self.layout.is_alone and len(self.positions_in(group)) == 1 and 0 in group.members:
                self.run_too({max(group.members)}, "this group")  # Alone in it, rank 0 could never wait.
            self.backend.make_group(group)

    def position_of(self, rank: int) -> int:
        return self.layout.ranks.index(rank)

    def positions_in(self, group: Group) -> tuple[int, ...]:
        return tuple(position for position, rank in enumerate(self.layout.ranks) if rank in group.members)

    def _stand_ins(self, group: Group) -> list[int]:
        """For each member, the position of the rank whose values are taken for its own."""
        run, per_node = (
            [self.layout.ranks[each] for each in self.positions_in(group)],
            self.layout.ranks_per_node,
        )

        def stand_in(rank: int) -> int:
            alike = (each for each in run if each and bool(each % per_node) == bool(rank % per_node))
            return rank if rank in run else next(alike, run[-1])

        return [self.position_of(stand_in(member)) for member in group.members]

    def can_carry(self, call: Call, group: Group) -> bool:
        root = () if call.root is None else (group.members[call.root],)
        return self.run_too(set(group.members if call.is_message else root), f"this {call.operation}")

    def run_too(self, needed: set[int], subject: str) -> bool:
        """Starts anew if some of these ranks are not run. False if they are too many for that."""
        if self.layout.is_alone or needed <= set(self.layout.ranks):
            return True
        if len(needed | set(self.layout.ranks)) <= MAX_RUN:
            self.restart(Restart(ranks=tuple(needed)))
        message = f"{subject} needs more than {MAX_RUN} ranks to be run; check a smaller launch"
        self.recorder.note(Gap("budget", message, here()))
        return False

    def note_gpu(self, role: str, gpu: int, model: int | None = None) -> None:
        chosen = devices.chosen()
        self.recorder.add_event(
            "gpu",
            role=role,
            gpu=gpu,
            visible=None if chosen is None else len(chosen),
            model=ON_HOST if model == taint.HOST else model,
            is_rank=gpu == self.rank,
            stack=here(),
        )

    def describe_groups(self) -> list[Fields]:
        everyone = (0, 1) if self.layout.is_alone else None
        return [
            {
                "id": group.id,
                "name": group.name,
                "members": everyone or self.positions_in(group),
                "backend": group.backend,
            }
            for group in self.groups.values()
        ]
