"""Merges the ranks' records into one graph file."""

from __future__ import annotations

import functools
import itertools
import json
import linecache
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from ddplint.explore.guards import GuardFinder
from ddplint.explore.protocol import Arcs, Fields, Gap, Layout, Owner, ParameterKey, Plan, Record, WrapperKey
from ddplint.explore.trails import Trails
from ddplint.explore.training_summary import TrainingSummary
from ddplint.explore.trials import EDGE, Trial
from ddplint.host.sandbox import is_transient
from ddplint.observe.branches import conditionals_in, count_branches, files_with_forks, header
from ddplint.observe.sites import Frame, Stack, is_library
from ddplint.programs import origin
from ddplint.programs.instrument import names_role

FORMAT_VERSION = 2
_STEERED = {"route": "nothing is routed to the last choice", "clock": "ahead of the other ranks' clocks"}


class GraphWriter:
    def __init__(self, layout: Layout, front_end: str, torch_version: str) -> None:
        self.layout, self.front_end, self.torch_version = layout, front_end, torch_version
        self.short_epochs: list[Fields] = []
        """Once this is set, the steps that are added are those of shortened epochs."""
        self.owners: dict[str, Owner] = {}
        self.coverage: Fields = {"ended": False, "epochs": 0}
        self.unproven_step: int | None = None
        """Set while a jump has led to a step that may lie beyond the last epoch."""
        self._held: list[tuple[int, Callable[[], None]]] = []
        self._ranks = len(layout.ranks)
        self.training = TrainingSummary()
        self._state_ids = itertools.count()
        self.starts = self.new_states()
        self._stacks: dict[Stack, int] = {}
        self._parameter_ids: dict[ParameterKey, int] = {}
        self._parameters: dict[ParameterKey, Fields] = {}
        self._wrappers: dict[WrapperKey, Fields] = {}
        self._groups: dict[str, Fields] = {}
        self._executions: dict[str, int] = {}
        self._steps: list[tuple[Fields, Arcs]] = []
        self._used_everywhere: set[ParameterKey] | None = None
        """Read, and in the graph, in every step."""
        self._shards: set[ParameterKey] = set()
        self._gaps: dict[Gap, None] = {}
        self._trails = Trails()

    def new_states(self) -> list[int]:
        return [next(self._state_ids) for _ in range(self._ranks)]

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def note(self, gap: Gap) -> None:
        self._write(functools.partial(self._gaps.setdefault, gap))

    def add(
        self, records: list[Record], before: list[int], after: list[int], number: int, trial: Trial
    ) -> None:
        add = functools.partial(self._add, records, before, after, number, trial, bool(self.short_epochs))
        self._write(add)

    def _write(self, write: Callable[[], None]) -> None:
        if self.unproven_step is None:
            write()
        else:
            self._held.append((self.unproven_step, write))

    def release(self, last_step: float) -> None:
        """Write what was held back, as far as the script really goes."""
        held, self._held, self.unproven_step = self._held, [], None
        for number, write in held:
            if number <= last_step:
                write()

    def _add(
        self,
        records: list[Record],
        before: list[int],
        after: list[int],
        number: int,
        trial: Trial,
        is_shortened: bool,
    ) -> None:
        pairing = str(len(self._steps))
        trails = [record.trail for record in records]
        self._trails.describe(trails)
        if not any(record.error or record.is_stalled for record in records):
            self._trails.add(trails, [len(self._steps) + rank for rank in range(len(records))], number)
        for rank, record in enumerate(records):
            self._merge_tables(record)
            choices = [*_choices(record, trial.plan(rank)), *_unequal_loops(record, records)]
            # Each rank's values came from the others', so only these steps belong together.
            if self._ranks > 1:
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
            if is_shortened:
                step["epoch"] = max(records[0].progress.epoch, 0)
            if _is_closing(record):
                step["closing"] = True
            self._steps.append((step, record.arcs))

    def _merge_tables(self, record: Record) -> None:
        for key, fields in record.parameters.items():
            self._parameter_ids.setdefault(key, len(self._parameter_ids))
            self._parameters[key] = fields
        for wrapper, fields in record.wrappers.items():
            known = self._wrappers.setdefault(wrapper, dict(fields))
            if known["shapes"] != fields["shapes"]:
                known["differs_by_rank"] = True
            first_values = known["first_values"]
            self._shards.update(
                key for key, value in fields["first_values"].items() if first_values.get(key) != value
            )
        self._groups.update({group["id"]: group for group in record.groups})
        self._gaps.update(dict.fromkeys(record.gaps))
        if not _is_closing(record):
            used = {read["parameter"] for read in record.execution["reads"]}
            used &= {node for node in record.execution["nodes"] if isinstance(node, ParameterKey)}
            self._used_everywhere = used if self._used_everywhere is None else self._used_everywhere & used

    def _dump(self, value: Any) -> str:
        def intern(item: Any) -> int:
            if isinstance(item, ParameterKey):
                return self._parameter_ids[item]
            if isinstance(item, WrapperKey):
                return list(self._wrappers).index(item)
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
        sites = {site for count in counts for site in count}
        varying = {site for site in sites if any(count.get(site) != counts[0].get(site) for count in counts)}
        for count in counts:
            yield [
                {"site": Stack((site,)), **vars(ways)}
                for site, ways in count.items()
                if (ways.taken and ways.not_taken and ways.kind != "loop") or site in varying
            ]

    def executed_lines(self) -> dict[str, set[int]]:
        executed: dict[str, set[int]] = defaultdict(set)
        for _, arcs in self._steps:
            for file, counts in arcs.items():
                executed[file].update(line for _, line in counts)
        return executed

    def _attributes(self) -> Iterator[Fields]:
        """The parameters that some step did not use, or that DDP cannot take, and the modules above them."""
        finder, defined_at = GuardFinder(self.executed_lines()), {}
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
        def without(fields: Fields, *names: str) -> Fields:
            return {key: value for key, value in fields.items() if key not in names}

        # One process that stood for all the ranks is judged as two, each of which takes any of its steps.
        ranks = (0, 1) if self.layout.is_alone else self.layout.ranks

        steps = zip(self._steps, self._branches(), strict=True)
        body = self._dump(
            {
                "format": "ddplint-graph",
                "version": FORMAT_VERSION,
                "front_end": self.front_end,
                "torch_version": self.torch_version,
                "parameters": [
                    {"is_shard": key in self._shards} | without(self._parameters[key], "defined_at")
                    for key in self._parameter_ids
                ],
                "attributes": list(self._attributes()),
                "wrappers": [
                    without(wrapper, "shapes", "first_values") for wrapper in self._wrappers.values()
                ],
                "steps": [
                    {**step, "branches": branches, "choices": [*step["choices"], *_role_tests(branches)]}
                    for (step, _), branches in steps
                ],
                "starts": [(self.starts * 2)[: len(ranks)]],
                "world": without(vars(self.layout), "by_hand", "replays") | {"ranks": ranks},
                "groups": list(self._groups.values()),
                "replicas": self._trails.fields(),
                "short_epochs": self.short_epochs,
                "coverage": self.coverage,
                "training": self.training.fields() if self.front_end == "script" else None,
                "gaps": [gap._asdict() for gap in self._gaps],
            }
        )
        # The executions are text already, and the tables are complete only now.
        return f'{body[:-1]},"executions":[{",".join(self._executions)}],{self._dump(self._places())[1:]}'

    def _places(self) -> Fields:
        files: dict[str, int] = {}
        frames: dict[Frame, int] = {}
        gone = set(filter(is_transient, {frame.file for stack in self._stacks for frame in stack.frames}))
        stacks = []
        for stack in self._stacks:
            outer = origin.FRAMES if any(frame.file in gone for frame in stack.frames) else ()
            stacks.append([frames.setdefault(frame, len(frames)) for frame in (*stack.frames, *outer)])
        described = [
            {
                **frame._asdict(),
                "file": files.setdefault(frame.file, len(files)),
                "text": linecache.getline(frame.file, frame.line).rstrip("\r\n"),
            }
            for frame in frames
        ]
        return {
            "files": [
                {
                    "path": _printable(path),
                    "library": is_library(path) or path in gone,
                    "is_transient": path in gone,
                }
                for path in files
            ],
            "frames": described,
            "stacks": stacks,
        }


def _is_closing(record: Record) -> bool:
    return record.is_last and all(event["type"] != "run" for event in record.execution["events"])


def _printable(path: str) -> str:
    return path.encode(errors="replace").decode()


def _unequal_loops(record: Record, records: list[Record]) -> Iterator[Fields]:
    for site, rounds in record.progress.ranges.items():
        if any(other.progress.ranges.get(site, rounds) != rounds for other in records):
            choice = {"source": "rank", "evidence": "proven", "by_step": False}
            yield {**choice, "site": Stack((site,)), "outcome": f"{rounds} rounds"}


def _role_tests(branches: list[Fields]) -> Iterator[Fields]:
    """A library's files get no hooks, so its tests of the rank are known only by their text."""
    for branch in branches:
        site = branch["site"].site
        if is_library(site.file) and names_role(header(conditionals_in(site.file)[site.line][0])):
            outcomes = ["false"] * bool(branch["not_taken"]) + ["true"] * bool(branch["taken"])
            choice = {"source": "rank", "evidence": "observed", "by_step": False}
            yield {**choice, "site": branch["site"], "outcome": " and ".join(outcomes)}


def _choices(record: Record, plan: Plan) -> Iterator[Fields]:
    for site, draw in record.draws.items():
        if not draw.escapes:
            continue
        choice: Fields = {
            "source": "clock" if draw.source == "clock" else "data" if draw.via_data else "chance",
            "site": draw.stack,
            "outcome": "drawn",
        }
        if steer := plan.steers.get(site):
            which = "first value" if steer.first_only else "values"
            between = f"{which} between quantiles {steer.low:.8g} and {steer.high:.8g}"
            choice.update(outcome=_STEERED.get(draw.source, between), evidence="steered")
            choice.update(low_quantile=steer.low, high_quantile=steer.high, first_only=steer.first_only)
            if (
                steer.high - steer.low > EDGE
                and draw.source == "chance"
                and not draw.via_data
                and not steer.first_only
            ):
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
            "subject": "" if decision.subject is None else f"{decision.subject:x}",
        }
