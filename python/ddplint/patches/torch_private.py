"""The private torch names that capture and verify depend on. Check a new release against this file."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

import torch
import torch.distributed as dist
from torch.jit import _serialization
from torch.nn.parallel.distributed import _find_tensors
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

tree_leaves = _pytree.tree_leaves
tree_map = _pytree.tree_map
searched_tensors = _find_tensors
load_archive = _serialization.load
"""`torch.jit.load`, which torch 2.16 no longer exports."""
current_node = torch._C._current_autograd_node
no_function_mode = torch._C.DisableTorchFunction
set_grad_enabled = torch._C._set_grad_enabled
in_functorch_transform = torch._C._are_functorch_transforms_active
in_fake_mode = functools.partial(torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.FAKE)
suggest_memory_format = torch._prims_common.suggest_memory_format
batch_norm_forward = torch.nn.modules.batchnorm._BatchNorm.forward
CustomFunctionNode = torch.autograd.function.BackwardCFunction
_init_process_group = dist.init_process_group
NO_KEYS_MISSED = torch.nn.modules.module._IncompatibleKeys([], [])
COMPILER = "torch._dynamo"
SLOW_IMPORTS = {
    "optim": COMPILER,
    "checkpoint": "torch.fx.experimental.symbolic_shapes",
    "checkpoint_sequential": "torch.fx.experimental.symbolic_shapes",
}
"""What torch imports on the first use of each name. That can take as long as torch itself."""
IGNORE_LIST = "_ddp_params_and_buffers_to_ignore"
UNMODELLED_METHODS = ("_set_static_graph_recovery", "_register_buffer_comm_hook")
REDUCER_METHODS = {
    "_rebuild_buckets": "rebuild_buckets",
    "prepare_for_backward": "prepare_for_backward",
    "_delay_all_reduce": "delay_all_reduce",
}
"""Each with the part of a forward that it is in the graph."""


def keep_compiler_out_of_checkpoints() -> None:
    """They import it on first use, only to switch it off, and it is off already."""
    for function in vars(importlib.import_module("torch.utils.checkpoint")).values():
        if isinstance(function, FunctionType) and function.__code__.co_filename == torch._compile.__file__:
            plain = vars(function).get("__wrapped__", function)
            vars(plain)["__dynamo_disable"] = plain


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports dynamo, which takes seconds.


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hide capture's own tensor work from its modes."""
    with no_function_mode(), torch._C._DisableTorchDispatch():
        yield


def schema(operator: Any) -> Any:
    return operator._schema


def sequence_number(node: Any) -> int:
    return node._sequence_nr()


def accumulator(parameter: torch.Tensor) -> Any:
    with unobserved(), torch.inference_mode(False), torch.enable_grad():
        return parameter.view_as(parameter).grad_fn.next_functions[0][0]


def wrap_engine(wrapper: Callable[..., Any]) -> None:
    """Route `backward` and `grad` through `wrapper(run, roots, inputs, accumulate, creates_graph)`."""
    original = torch.autograd._engine_run_backward

    def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = args[3] if len(args) > 3 else kwargs.get("inputs", ())
        creates_graph = args[2] if len(args) > 2 else kwargs.get("create_graph", False)
        run = functools.partial(original, roots, *args, **kwargs)
        return wrapper(run, roots, inputs, kwargs["accumulate_grad"], creates_graph)

    torch.autograd._engine_run_backward = run_backward


def wrap_optimizer_steps(wrapper: Callable[..., Any]) -> None:
    """Route each later optimizer's `step` through `wrapper(step, optimizer, *args, **kwargs)`."""
    add_hooks = torch.optim.Optimizer.profile_hook_step

    def wrap(step: Callable[..., Any]) -> Callable[..., Any]:
        return add_hooks(functools.wraps(step)(lambda *args, **kwargs: wrapper(step, *args, **kwargs)))

    torch.optim.Optimizer.profile_hook_step = staticmethod(wrap)


def skip_truncated_normal(is_skipped: Callable[[torch.Tensor], bool]) -> None:
    """It draws until every value is in range, which invented values never are."""
    original = torch.nn.init._no_grad_trunc_normal_

    def initialize(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return tensor if is_skipped(tensor) else original(tensor, *args, **kwargs)

    torch.nn.init._no_grad_trunc_normal_ = initialize


def join_fake_group(rank: int, ranks: int) -> None:
    _init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())


def group_ranks(boxed: Any) -> tuple[str, list[int]]:
    """The name and members of the process group that a c10d operator was given."""
    group = dist.ProcessGroup.unbox(boxed)
    return group.group_name, dist.get_process_group_ranks(group)


def reduction_name(boxed: Any) -> str:
    if hasattr(boxed, "op"):
        return dist.ReduceOp.RedOpType(boxed.op()).name
    # An older torch cannot unbox it, but its own caller still holds the options.
    frame = sys._getframe().f_back
    while frame and not hasattr(frame.f_locals.get("opts"), "reduceOp"):
        frame = frame.f_back
    return frame.f_locals["opts"].reduceOp.op.name if frame else "SUM"


def load_in_process() -> None:
    """Make every DataLoader load in its caller's process, where its draws can be seen."""
    original = torch.utils.data.DataLoader._get_iterator

    def get_iterator(loader: Any) -> Any:
        vars(loader).update(num_workers=0, timeout=0, pin_memory=False)
        return original(loader)

    torch.utils.data.DataLoader._get_iterator = get_iterator


def silence_reducer_methods(wrapper_class: type) -> None:
    """These only tune or query the real reducer, which a recording wrapper lacks."""
    for name in ("_register_builtin_comm_hook", "_get_ddp_logging_data"):
        setattr(wrapper_class, name, lambda *args, **kwargs: {})


def broadcast_bumps_versions(wrapper_class: Any) -> bool:
    """Whether DDP's buffer broadcast counts as an in-place write, as it does in an older torch."""
    return "_unsafe_preserve_version_counter" not in wrapper_class._sync_buffers.__code__.co_names


def on_static_graph_request(wrapper_class: type, callback: Callable[[Any], None]) -> None:
    wrapper_class._set_static_graph = callback  # type: ignore[attr-defined]


def own_parameters(module: torch.nn.Module) -> dict[str, Any]:
    return module._parameters


def own_modules(module: torch.nn.Module) -> dict[str, Any]:
    return module._modules


def own_buffers(module: torch.nn.Module) -> dict[str, Any]:
    return module._buffers


def observe_collectives(names: Iterable[str], observe: Callable[[Any, Any, Any, Any], None]) -> Any:
    """Call `observe(operator, calling frame, args, kwargs)` before these c10d operators, in any thread.

    It lasts while the result is held. Unlike a dispatch mode, it leaves all other operators alone.
    """
    library = torch.library.Library("c10d", "IMPL")
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def register(operator: Any) -> None:
        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            with no_function_mode():
                observe(operator, sys._getframe().f_back, args, kwargs)
            return operator.redispatch(keys & later_keys, *args, **kwargs)

        library.impl(operator, kernel, "BackendSelect", with_keyset=True)

    for name in names:
        register(getattr(torch.ops.c10d, name).default)
    return library


def remove_reducer_hooks(wrapper: Any) -> None:
    wrapper._remove_autograd_hooks()


def allow_sync_batch_norm_on_cpu(wrapper_class: type) -> None:
    wrapper_class._passing_sync_batchnorm_handle = lambda *args: None  # type: ignore[attr-defined]
