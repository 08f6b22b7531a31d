"""Merges the ranks' records into one graph file."""

from __future__ import annotations

import itertools
import json
import linecache
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from ddplint.explore.guards import GuardFinder
from ddplint.explore.protocol import RANKS, Arcs, Fields, Owner, ParameterKey, Plan, Record
from ddplint.explore.trials import EDGE, Trial
from ddplint.observe.branches import count_branches, files_with_forks
from ddplint.observe.sites import Frame, Stack, is_library

FORMAT_VERSION = 1


class GraphWriter:
    def __init__(self, ranks: int, front_end: str = "eager") -> None:
        self.front_end = front_end
        self.epoch = -1
        """Of the steps that are added next, where epochs were shortened."""
        self.short_epochs: list[Fields] = []
        self.owners: dict[str, Owner] = {}
        self._ranks = ranks
        self._state_ids = itertools.count()
        self.starts = self.new_states()
        self._stacks: dict[Stack, int] = {}
        self._parameter_ids: dict[ParameterKey, int] = {}
        self._parameters: dict[ParameterKey, Fields] = {}
        self._wrappers: dict[int, Fields] = {}
        self._executions: dict[str, int] = {}
        self._steps: list[tuple[Fields, Arcs]] = []
        self._used_everywhere: set[ParameterKey] | None = None
        """Read, and in the graph, in every step."""
        self._limits: list[Fields] = []
        self._caveats: list[Fields] = []

    def new_states(self) -> list[int]:
        return [next(self._state_ids) for _ in range(self._ranks)]

    def give_up(self, message: str) -> None:
        _add_once(self._limits, {"message": message})

    def remark(self, message: str, hides_branches: bool = False) -> None:
        _add_once(self._caveats, {"message": message, "hides_branches": hides_branches})

    def add(
        self, records: list[Record], before: list[int], after: list[int], number: int, trial: Trial
    ) -> None:
        pairing = str(len(self._steps))
        for rank, record in enumerate(records):
            self._merge_tables(record)
            choices = list(_choices(record, trial.plan(rank)))
            if (
                self._ranks > 1
            ):  # Each rank's values came from the other's, so only these two belong together.
                choices.append({"source": "exchange", "outcome": pairing, "by_rank": False})
            step = {
                "before": before[rank],
                "after": after[rank],
                "number": number,
                "execution": self._executions.setdefault(self._dump(record.execution), len(self._executions)),
                "choices": choices,
                "seed": record.seed,
                "skipped": record.skipped,
            }
            if self.epoch >= 0:
                step["epoch"] = self.epoch
            if _is_closing(record):
                step["closing"] = True
            self._steps.append((step, record.arcs))

    def _merge_tables(self, record: Record) -> None:
        for key, fields in record.parameters.items():
            self._parameter_ids.setdefault(key, len(self._parameter_ids))
            self._parameters[key] = fields
        for position, fields in enumerate(record.wrappers):
            known = self._wrappers.setdefault(position, dict(fields))
            if known["shapes"] != fields["shapes"]:
                known["differs_by_rank"] = True
        for limit in record.limits:
            _add_once(self._limits, limit)
        for caveat in record.caveats:
            self.remark(caveat)
        if not _is_closing(record):
            used = {read["parameter"] for read in record.execution["reads"]}
            used &= {node for node in record.execution["nodes"] if isinstance(node, ParameterKey)}
            self._used_everywhere = used if self._used_everywhere is None else self._used_everywhere & used
        if record.in_eval_mode is not None:
            module = f"`{record.in_eval_mode}`" if record.in_eval_mode else "the model"
            self.remark(
                f"{module} is in eval mode, which hides branches that only training takes, such as "
                "LayerDrop; call .train() if it should train",
                hides_branches=True,
            )

    def _dump(self, value: Any) -> str:
        def intern(item: Any) -> int:
            if isinstance(item, ParameterKey):
                return self._parameter_ids[item]
            return self._stacks.setdefault(item, len(self._stacks)) if item.frames else -1

        return json.dumps(value, default=intern, separators=(",", ":"))

    def _branches(self) -> Iterator[list[Fields]]:
        """For each step, the tests that do not always go one way."""
        every = [arcs for _, arcs in self._steps]
        files = {
            file
            for file in files_with_forks(every)
            if any(arcs.get(file) != every[0].get(file) for arcs in every)
        }
        files |= {file for arcs in every for file in arcs if not is_library(file)}
        counts = [count_branches(arcs, files) for arcs in every]
        for count in counts:
            yield [
                {
                    "site": Stack((site,)),
                    "taken": ways.taken,
                    "not_taken": ways.not_taken,
                    "last_line": ways.last_line,
                }
                for site, ways in count.items()
                if (ways.taken and ways.not_taken and not ways.is_loop)
                or any(other.get(site) != ways for other in counts)
            ]

    def _attributes(self) -> Iterator[Fields]:
        """The parameters that some step did not use, or that DDP cannot take, and the modules above them."""
        executed: dict[str, set[int]] = defaultdict(set)
        for _, arcs in self._steps:
            for file, counts in arcs.items():
                executed[file].update(line for _, line in counts)
        finder, defined_at = GuardFinder(executed), {}
        ignored = {key for wrapper in self._wrappers.values() for key in wrapper["ignored"]}
        registered = {key for wrapper in self._wrappers.values() for key in wrapper["parameters"]}
        for key, fields in self._parameters.items():
            unused = key in registered and key not in (self._used_everywhere or ())
            if unused or key in ignored or fields["owner"] != "model":
                parts = fields["name"].split(".")
                for name in (".".join(parts[:end]) for end in range(1, len(parts))):
                    defined_at[name] = self.owners[name].defined_at if name in self.owners else None
                defined_at.setdefault(fields["name"], fields.get("defined_at"))
        for name, stack in defined_at.items():
            attribute: Fields = {"name": name, "defined_at": stack}
            parent, _, last = name.rpartition(".")
            if parent in self.owners and (guard := finder.find(self.owners[parent], last)):
                attribute.update(guard=Stack((guard.test,)), mention=Stack((guard.mention,)))
            yield attribute

    def text(self) -> str:
        def without(fields: Fields, name: str) -> Fields:
            return {key: value for key, value in fields.items() if key != name}

        steps = zip(self._steps, self._branches(), strict=True)
        body = self._dump(
            {
                "format": "ddplint-graph",
                "version": FORMAT_VERSION,
                "front_end": self.front_end,
                "torch_version": torch.__version__,
                "parameters": [without(self._parameters[key], "defined_at") for key in self._parameter_ids],
                "attributes": list(self._attributes()),
                "wrappers": [without(wrapper, "shapes") for wrapper in self._wrappers.values()],
                "steps": [{**step, "branches": branches} for (step, _), branches in steps],
                "starts": [(self.starts * RANKS)[:RANKS]],
                "short_epochs": self.short_epochs,
                "limits": self._limits,
                "caveats": self._caveats,
            }
        )
        # The executions are text already, and the tables are complete only now.
        return f'{body[:-1]},"executions":[{",".join(self._executions)}],{self._dump(self._places())[1:]}'

    def _places(self) -> Fields:
        files: dict[str, int] = {}
        frames: dict[Frame, int] = {}
        stacks = [[frames.setdefault(frame, len(frames)) for frame in stack.frames] for stack in self._stacks]
        described = [
            {
                **frame._asdict(),
                "file": files.setdefault(frame.file, len(files)),
                "text": linecache.getline(frame.file, frame.line).rstrip("\r\n"),
            }
            for frame in frames
        ]
        return {
            "files": [{"path": _printable(path), "library": is_library(path)} for path in files],
            "frames": described,
            "stacks": stacks,
        }


def _is_closing(record: Record) -> bool:
    return record.is_last and all(event["type"] != "run" for event in record.execution["events"])


def _printable(path: str) -> str:
    return path.encode(errors="replace").decode()


def _add_once(remarks: list[Fields], remark: Fields) -> None:
    if remark not in remarks:
        remarks.append(remark)


def _choices(record: Record, plan: Plan) -> Iterator[Fields]:
    for site, draw in record.draws.items():
        if not draw.escapes:
            continue
        choice: Fields = {
            "source": "data" if draw.via_data else "chance",
            "site": draw.stack,
            "outcome": "drawn",
        }
        if steer := plan.steers.get(site):
            which = "first value" if steer.first_only else "values"
            choice.update(
                outcome=f"{which} between quantiles {steer.low:.8g} and {steer.high:.8g}", evidence="steered"
            )
            choice.update(low_quantile=steer.low, high_quantile=steer.high, first_only=steer.first_only)
            if steer.high - steer.low > EDGE and not draw.via_data and not steer.first_only:
                choice["probability"] = steer.high - steer.low
        yield choice
    for site, decision in record.decisions.items():
        evidence = "forced" if site in plan.forced else "invented" if decision.invented else "observed"
        outcome = " and ".join(str(outcome).lower() for outcome in sorted(decision.outcomes))
        yield {
            "source": decision.source,
            "site": decision.stack,
            "outcome": outcome or "read",
            "by_step": decision.source != "rank",
            "evidence": evidence,
            "draws": decision.draws,
        }
