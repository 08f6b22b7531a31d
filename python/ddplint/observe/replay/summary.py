"""All that a plain call of a module leaves behind, in a form that can be played again.

Its results are made up in any case. They get their history from the summary, also where the call
really ran, so that a rank that replays a call agrees with one that does not.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn

from ddplint.observe.replay import flow
from ddplint.observe.replay.arguments import PLAIN
from ddplint.observe.replay.journal import Cut, Journal, Use
from ddplint.observe.values import history, taint
from ddplint.observe.values.hollow import Hollow
from ddplint.observe.values.invention import Range
from ddplint.observe.values.layouts import Layout, layout_of
from ddplint.patches import torch_private

MIN_ELEMENTS = 1024
"""A smaller result, such as a loss or a router's scores, may be read closely."""
Source: TypeAlias = int | torch.Tensor
"""A position among the call's tensors, or a tensor that outlives the call."""


class Unfit(Exception):
    """No summary can stand for the call."""


class _Made(NamedTuple):
    layout: Layout
    within: Range
    device: int | None
    sources: list[Source]
    """Those that it sends gradient to."""
    saved: list[Source]
    is_saved: bool


@dataclass
class Summary:
    program: int
    reads: list[Source]
    statistics: list[torch.Tensor]
    """The running ones of batch norm, which are all that it writes."""
    uses: list[Use]
    cuts: list[Cut]
    structure: Any
    leaves: list[Any]
    """Of the result: plain values, and None in the places of tensors."""
    passed_on: dict[int, int] = field(default_factory=dict)
    """By leaf, the position of the input that is returned as it is."""
    made: dict[int, _Made] = field(default_factory=dict)

    def tensors_read(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return _resolve(self.reads, inputs)

    def stamp(self, result: Any, cause: int, hollow: Hollow) -> None:
        """Make a real call's result what `play` would have made it."""
        leaves = torch_private.tree_leaves(result)
        for position, made in self.made.items():
            hollow.restate(leaves[position], history.mix(cause, position), made.within)

    def play(
        self,
        inputs: list[torch.Tensor],
        cause: int,
        hollow: Hollow,
        mark: Callable[[taint.Facts], None],
        backward: flow.Backward,
    ) -> Any:
        def make(position: int, made: _Made) -> torch.Tensor:
            tensor = hollow.make(made.layout, history.mix(cause, position), made.within)
            mark(facts := taint.facts(tensor))
            facts.device = made.device
            return tensor

        leaves = list(self.leaves)
        for position, source in self.passed_on.items():
            leaves[position] = inputs[source]
        for position, made in self.made.items():
            maker, sources = functools.partial(make, position, made), _resolve(made.sources, inputs)
            kept = flow.Kept(_resolve(made.saved, inputs), made.is_saved)
            leaves[position] = flow.Replayed.apply(maker, backward, kept, *sources) if sources else maker()
        for tensor in self.statistics:
            hollow.change(tensor, cause) if tensor.is_floating_point() else tensor.add_(1)
        return torch_private.tree_unflatten(leaves, self.structure)


def summarize(
    module: nn.Module,
    inputs: list[torch.Tensor],
    result: Any,
    journal: Journal,
    first_node: int,
    lists_saved: bool,
) -> Summary:
    """The caller hides this from the modes."""
    leaves, structure = torch_private.tree_flatten(result)
    positions = {id(tensor): position for position, tensor in enumerate(inputs)}
    passed_on = {at: positions[id(leaf)] for at, leaf in enumerate(leaves) if id(leaf) in positions}
    new = {at: leaf for at, leaf in enumerate(leaves) if type(leaf) not in PLAIN and at not in passed_on}
    ranges = {at: _range_of(leaf, journal) for at, leaf in new.items()}
    facts = {taint.facts(leaf) for leaf in new.values()}
    # Results that depend on different things would all seem to depend on everything.
    if len(facts) < len(new) or len({each.bits & (taint.DATA | taint.LOCAL) for each in facts}) != 1:
        raise Unfit

    reads, statistics = _read_and_written(module, inputs, journal)
    own_cuts = [cut for cut in journal.cuts if all(hasattr(node, "variable") for node in cut[2])]
    summary = Summary(
        history.mix(*journal.program), reads, statistics, journal.uses, own_cuts, structure,
        [leaf if type(leaf) in PLAIN else None for leaf in leaves], passed_on,
    )  # fmt: skip
    wanted = {id(each) for each in summary.tensors_read(inputs) if each.requires_grad}
    reached: list[set[int]] = []
    for at, leaf in new.items():
        behind = flow.behind(leaf, inputs, first_node) if leaf.requires_grad else flow.Behind([], [])
        if behind is None or (leaf.requires_grad and not behind.sources):
            raise Unfit
        sources, saved = behind.sources, _saved_by(behind.nodes if lists_saved else [])
        if any(id(each) not in positions and not isinstance(each, nn.Parameter) for each in sources):
            raise Unfit
        reached.append(set(map(id, sources)))
        named = [positions.get(id(each), each) for each in sources]
        pairs = zip(reads, summary.tensors_read(inputs), strict=True) if saved else ()
        kept, own = [source for source, tensor in pairs if taint.facts(tensor) in saved], taint.facts(leaf)
        summary.made[at] = _Made(layout_of(leaf), ranges[at], own.device, named, kept, own in saved)
    # Only the real graph shows why something gets no gradient.
    has_inner_cuts = len(own_cuts) < len(journal.cuts)
    combine = set.intersection if has_inner_cuts else set.union
    if (torch.is_grad_enabled() or has_inner_cuts) and not wanted <= combine(*reached):
        raise Unfit
    return summary


def _saved_by(nodes: list[Any]) -> set[taint.Facts]:
    try:
        return {taint.facts(tensor) for node in nodes for tensor in torch_private.saved_by(node)}
    except RuntimeError:  # The real backward is to raise it.
        raise Unfit from None


def _resolve(sources: list[Source], inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    return [inputs[each] if isinstance(each, int) else each for each in sources]


def _range_of(leaf: Any, journal: Journal) -> Range:
    """Raises unless made-up noise can take its place."""
    if type(leaf) is not torch.Tensor or leaf.layout is not torch.strided or not leaf.is_floating_point():
        raise Unfit
    facts = taint.facts(leaf)
    if leaf.is_nested or facts.born_in < journal.serial or facts.history in history.UNIFORM:
        raise Unfit
    if facts.hollow:
        return Range.NONNEGATIVE if facts.nonnegative else Range.ANY
    if not facts.bits & taint.INVENTED or leaf.numel() < MIN_ELEMENTS or 0 in leaf.stride():
        raise Unfit
    lowest, highest = map(float, leaf.detach().aminmax())
    if not 1 < highest < float("inf") or lowest == -float("inf"):  # It may hold probabilities, or a mask.
        raise Unfit
    return Range.NONNEGATIVE if lowest >= 0 else Range.ANY


def _read_and_written(
    module: nn.Module, inputs: list[torch.Tensor], journal: Journal
) -> tuple[list[Source], list[torch.Tensor]]:
    known: dict[taint.Facts, list[Source]] = {}
    statistics: dict[taint.Facts, torch.Tensor] = {}
    for position, tensor in enumerate(inputs):
        known.setdefault(taint.facts(tensor), []).append(position)
    for inner in module.modules():
        for table in (torch_private.own_parameters(inner), torch_private.own_buffers(inner)):
            for tensor in (each for each in table.values() if each is not None):
                known.setdefault(facts := taint.facts(tensor), []).append(tensor)
                if torch_private.is_norm(inner) and not isinstance(tensor, nn.Parameter):
                    statistics[facts] = tensor
    if not journal.writes.keys() <= statistics.keys():
        raise Unfit
    reads: list[Source] = []
    for facts, tensor in journal.reads.items():
        if facts not in known and tensor.requires_grad:  # Another module's weight, or an older result.
            raise Unfit
        if facts not in journal.writes:
            reads += known.get(facts, [tensor])
    return reads, [statistics[facts] for facts in journal.writes]
