"""Composes random scripts. A script depends only on its family, its seed and its number."""

import random
from dataclasses import dataclass

from differential.scripts.draft import MARK, Draft
from differential.scripts.frames import Frame
from differential.scripts.launch import LAUNCH
from differential.scripts.loaders import LOADERS
from differential.scripts.sharded import SHARDED
from differential.scripts.silent import SILENT, SILENT_LOADERS

FAULTY_SHARE = 0.5
LONG_SHARE, MEDIUM_SHARE = 0.08, 0.15
# Nodes, and ranks on each. A long script gets few ranks, since the oracle runs its every step.
WORLDS = [(1, 2), (1, 2), (1, 3), (1, 3), (1, 4), (1, 5), (2, 1), (2, 2), (2, 2)]
LONG_WORLDS = [(1, 2), (1, 2), (1, 2), (2, 1), (1, 3)]
# Epochs, and steps in each. The steps are even, so that an accumulation ends with its epoch.
SHORT = [(3, 6), (4, 4), (4, 6), (5, 4), (6, 4), (2, 10)]
MEDIUM = [(1, 150), (3, 50), (4, 40), (12, 12), (40, 4)]
LONG = [(1, 2400), (2, 1000), (4, 600), (40, 50), (90, 24), (300, 8)]


@dataclass(frozen=True)
class Family:
    loaders: list
    pieces: list  # A script has at least one of these, or its fault in the loader.
    faulty_loaders: list
    companions: list  # These come only in their healthy forms.
    can_be_long: bool = True


def named(pieces, *names):
    return [piece for piece in pieces if piece.name in names]


FSDP_ONLY = ("whole_checkpoint", "preview")
HARMLESS = named(LAUNCH, "logged_loss", "prepared_once")
FAMILIES = {
    "launch": Family(LOADERS, LAUNCH, LOADERS, LAUNCH),
    "silent": Family(
        LOADERS + SILENT_LOADERS * 2,
        SILENT,
        SILENT_LOADERS,
        HARMLESS + named(LAUNCH, "saving", "validation") + [piece for piece in SILENT if not piece.can_fail],
    ),
    "sharded": Family(LOADERS, SHARDED, [], HARMLESS, can_be_long=False),
    "zero": Family(LOADERS, [p for p in SHARDED if p.name not in FSDP_ONLY], [], HARMLESS, can_be_long=False),
}


@dataclass(frozen=True)
class Script:
    name: str
    source: str
    nodes: int
    per_node: int
    steps: int
    pieces: tuple[str, ...]
    fault: str | None  # The piece that was written wrongly. Only the oracle says what comes of it.
    causes: frozenset[int]  # The lines of that piece that a finding should show.
    reference: str | None  # The same training under plain DDP.

    @property
    def launch(self):
        return ["--nnodes", str(self.nodes), "--nproc-per-node", str(self.per_node)]


def blank_draft(rng, name):
    luck = rng.random()
    if luck < LONG_SHARE and FAMILIES[name].can_be_long:
        worlds, lengths = LONG_WORLDS, LONG
    else:
        worlds, lengths = WORLDS, MEDIUM if luck < LONG_SHARE + MEDIUM_SHARE else SHORT
    return Draft(rng, name, *rng.choice(worlds), *rng.choice(lengths), batch=rng.choice([2, 4]))


def choose_pieces(draft, family):
    """The loader first, and which of the pieces is to be faulty, if any."""
    rng = draft.rng

    def pick(pieces):
        return rng.choice([piece for piece in pieces if piece.fits(draft)])

    fault = None
    if rng.random() < FAULTY_SHARE:
        fault = pick([piece for piece in family.pieces * 2 + family.faulty_loaders if piece.can_fail])
    if fault in family.faulty_loaders:
        # Under `no_sync`, a rank's surplus batch would need no partner.
        chosen, claimed = [fault], {"update"}
    else:
        chosen = [pick(family.loaders), fault or pick(family.pieces)]
        claimed = set(chosen[1].claims)
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        piece = pick(family.companions)
        if piece not in chosen and not piece.claims & claimed and not (fault and piece.masks):
            chosen.append(piece)
            claimed |= piece.claims
    return chosen, fault


def generate(family, seed, index):
    draft = blank_draft(random.Random(f"{family}/{seed}/{index}"), family)
    pieces, fault = choose_pieces(draft, FAMILIES[family])
    draft.loop_is_cause = fault is pieces[0]
    for piece in pieces:
        draft.writes_fault = piece is fault
        piece.write(draft, piece is fault)
    frame = Frame(draft)
    marked = frame.source(draft.wrap)
    draft.engine_update = None
    reference = draft.wrap and frame.source(
        "model = DistributedDataParallel(net, find_unused_parameters=True)"
    )
    return Script(
        name=f"{family}_{seed}_{index}",
        source=marked.replace(MARK, ""),
        nodes=draft.nodes,
        per_node=draft.per_node,
        steps=draft.total,
        pieces=tuple(piece.name for piece in pieces),
        fault=fault and fault.name,
        causes=frozenset(number for number, line in enumerate(marked.splitlines(), 1) if MARK in line),
        reference=reference and reference.replace(MARK, ""),
    )
