"""Finds the tensors that the ranks each hold a copy of, and names them alike on all ranks.

A piece is a place, such as a module's attribute, and not a tensor: assignments and moves put other
tensors there. Under a wrapper its name identifies it. Elsewhere the stack that made it does, since
one rank may make modules that another does not.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ddplint.explore.trails import Kind
from ddplint.observe.sites import Stack, here
from ddplint.observe.values import history, taint
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import own_buffers, own_modules, own_parameters, unobserved

MAX_NESTING = 64
NOWHERE = Stack()


@dataclass(eq=False)
class Piece:
    kind: Kind
    name: str
    """Within its holder, until `Pieces.full_name` or a wrapper says more."""
    defined_at: Stack
    identity: str
    holder: weakref.ref[Any] | None = None
    """Its module, or the tensor itself if only an optimizer has it."""
    attribute: str = ""
    wrapped_at: Stack | None = None
    group: str = ""
    """Of its wrapper."""
    is_broadcast: bool = False
    is_exempt: bool = False
    """It differs between ranks on purpose."""
    set_at: Stack = NOWHERE

    def owner(self) -> Any:
        return self.holder() if self.holder else None

    def tensor(self) -> torch.Tensor | None:
        holder = self.owner()
        if not isinstance(holder, nn.Module):
            return holder
        table = (own_buffers if self.kind == "buffer" else own_parameters)(holder)
        tensor = table[self.attribute] if self.attribute in table else None  # noqa: SIM401 (TorchScript's has no get)
        return None if nn.parameter.is_lazy(tensor) else tensor

    @property
    def is_persistent(self) -> bool:
        return self.kind != "buffer" or torch_private.is_saved(self.owner(), self.attribute)


class Pieces:
    def __init__(self) -> None:
        self.on_assignment: Callable[[Piece, torch.Tensor], None] = lambda piece, tensor: None
        self.on_move: Callable[[Piece], None] = lambda piece: None
        """Its place holds a tensor that it did not before, but with no new values."""
        self._held: dict[int, dict[str, Piece]] = {}
        """By the id of a holder that is alive, and then by attribute."""
        self._parents: dict[int, tuple[weakref.ref[nn.Module], str]] = {}
        self._made: Counter[tuple[Stack, str]] = Counter()
        self._known: set[int] = set()
        """The ids of the pieces' tensors, when they were last listed."""

    def install(self) -> None:
        hooks = nn.modules.module
        hooks.register_module_parameter_registration_hook(lambda *args: self._assign("weight", *args))
        hooks.register_module_buffer_registration_hook(lambda *args: self._assign("buffer", *args))
        hooks.register_module_module_registration_hook(self._adopt)
        reason = "the ranks' copies of its state are compared"
        registry.wrap("torch.nn:Module.__setstate__", self._copy, reason)
        registry.wrap(torch_private.MOVES_MODULE, self._move, reason)
        registry.wrap("torch.nn:Module.load_state_dict", self._load, reason)

    def __iter__(self) -> Iterator[Piece]:
        return iter([piece for held in list(self._held.values()) for piece in held.values()])

    def new(self, kind: Kind, name: str, stack: Stack) -> Piece:
        self._made[stack, name] += 1
        identity = f"{history.of_text(repr(stack.frames)):x} {self._made[stack, name]} {name}"
        return Piece(kind, name, stack, identity)

    def _piece(self, kind: Kind, holder: Any, attribute: str, stack: Stack | None = None) -> Piece:
        if (held := self._held.get(id(holder))) is None:
            held = self._held[id(holder)] = {}
            weakref.finalize(holder, self._held.pop, id(holder), None).atexit = False
        if attribute not in held or held[attribute].kind != kind:
            piece = held[attribute] = self.new(kind, attribute, stack or here())
            piece.holder, piece.attribute = weakref.ref(holder), attribute
            piece.is_exempt = kind == "buffer" and torch_private.keeps_local_statistics(holder)
        return held[attribute]

    def _in(self, module: nn.Module, stack: Stack | None = None) -> list[Piece]:
        return [
            *(self._piece("weight", module, name, stack) for name in own_parameters(module).keys()),  # noqa: SIM118
            *(self._piece("buffer", module, name, stack) for name in own_buffers(module).keys()),  # noqa: SIM118
        ]

    def _assign(self, kind: Kind, module: nn.Module, attribute: str, tensor: Any) -> None:
        piece = self._piece(kind, module, attribute)
        if tensor is not None and not nn.parameter.is_lazy(tensor):
            self.on_assignment(piece, tensor)

    def _adopt(self, parent: nn.Module, attribute: str, child: nn.Module | None) -> None:
        if child is not None and id(child) not in self._parents:
            self._parents[id(child)] = weakref.ref(parent), attribute
            weakref.finalize(child, self._parents.pop, id(child), None).atexit = False

    def _copy(self, restore: Any, module: nn.Module, state: Any) -> None:
        restore(module, state)
        for attribute, child in own_modules(module).items():
            self._adopt(module, attribute, child)
        for piece in self._in(module, here()):
            self.on_move(piece)

    def _move(self, apply: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        result = apply(module, *args, **kwargs)
        for piece in list(self._held.get(id(module), {}).values()):
            self.on_move(piece)
        return result

    def _load(self, load: Any, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        stack = here()
        for module in model.modules():
            for piece in self._held.get(id(module), {}).values():
                piece.set_at = stack
        return load(model, *args, **kwargs)

    def note_wrap(self, wrapper: Any, model: nn.Module, position: int, group: str) -> None:
        stack, is_broadcast = here(), wrapper.will_sync_module_buffers()
        ignored = {name.lstrip(".") for name in wrapper.parameters_to_ignore}
        taken = set(map(id, wrapper.module.parameters()))
        for prefix, module in model.named_modules():
            for piece in self._in(module, stack):
                piece.name = f"{prefix}.{piece.attribute}".lstrip(".")
                piece.identity, piece.wrapped_at, piece.group = f"{position} {piece.name}", stack, group
                piece.is_broadcast = is_broadcast and piece.kind == "buffer"
                is_left_out = piece.kind == "weight" and id(piece.tensor()) not in taken
                piece.is_exempt |= is_left_out or piece.name in ignored

    def note_trained(self, tensors: list[torch.Tensor], stack: Stack) -> list[Piece]:
        """Returns the pieces for those of an optimizer's tensors that no module holds."""
        if not self._known.issuperset(map(id, tensors)):  # Some optimizers have a group for each tensor.
            self._known = {id(piece.tensor()) for piece in self}
        pieces = []
        with unobserved():
            for position, tensor in enumerate(tensors):
                # A part of a larger tensor is a rank's share of it.
                if id(tensor) not in self._known and history.covers(taint.local(tensor)):
                    name = f"tensor {position} of the optimizer"
                    pieces.append(self._piece("weight", tensor, name, stack))
                    pieces[-1].defined_at = taint.facts(tensor).made_at or stack
        return pieces

    def full_name(self, piece: Piece) -> str:
        """Outside a wrapper it starts with the class of the outermost module."""
        module = piece.owner()
        if piece.wrapped_at is not None or not isinstance(module, nn.Module):
            return piece.name
        parts = [piece.attribute]
        while (link := self._parents.get(id(module))) and link[0]() is not None and len(parts) < MAX_NESTING:
            module = link[0]()
            parts.append(link[1])
        return ".".join([type(module).__name__, *reversed(parts)])
