"""The private torch names that capture and verify depend on. Check a new release against this file."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel.distributed import DistributedDataParallel, _find_tensors
from torch.optim.optimizer import _use_grad_for_differentiable
from torch.testing._internal.distributed.fake_pg import FakeStore as FakeStore
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ddplint.patches import registry

tree_leaves = _pytree.tree_leaves
tree_map = _pytree.tree_map
tree_flatten, tree_unflatten = _pytree.tree_flatten, _pytree.tree_unflatten
next_sequence_number = torch.autograd._get_sequence_nr
searched_tensors = _find_tensors
current_node = torch._C._current_autograd_node
no_function_mode = torch._C.DisableTorchFunction
set_grad_enabled = torch._C._set_grad_enabled
in_functorch_transform = torch._C._are_functorch_transforms_active
in_fake_mode = functools.partial(torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.FAKE)
suggest_memory_format = torch._prims_common.suggest_memory_format
batch_norm_forward = torch.nn.modules.batchnorm._BatchNorm.forward
CustomFunctionNode = torch.autograd.function.BackwardCFunction
NO_KEYS_MISSED = torch.nn.modules.module._IncompatibleKeys([], [])
COMPILER = "torch._dynamo"
SLOW_IMPORTS = {
    "compile": COMPILER,
    "checkpoint": "torch.fx.experimental.symbolic_shapes",
    "checkpoint_sequential": "torch.fx.experimental.symbolic_shapes",
}
"""What torch imports on the first use of each name. That can take as long as torch itself."""
USING_COMPILER = ("torch.distributed.tensor", "torch.distributed.fsdp", "torch.distributed.optim")
"""These import it when they are first used."""
IGNORE_LIST = "_ddp_params_and_buffers_to_ignore"
FETCHES_SAMPLES = "torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch"
MOVES_MODULE = "torch.nn:Module._apply"
PICKLES_FOR_COLLECTIVE = "torch.distributed.distributed_c10d:_object_to_tensor"


def load_archive(path: str, map_location: Any) -> Any:
    """`torch.jit.load`, which torch 2.16 no longer exports."""
    return importlib.import_module("torch.jit._serialization").load(path, map_location=map_location)


def keep_compiler_unloaded() -> None:
    """These import it on first use, which takes seconds, only to switch it off. It is off already."""
    inside_forward = inspect.unwrap(DistributedDataParallel._inside_ddp_forward, stop=_imports_compiler)
    owners = importlib.import_module("torch.utils.checkpoint"), torch.optim.Optimizer
    for function in (*(each for owner in owners for each in vars(owner).values()), inside_forward):
        if _imports_compiler(function):
            plain = vars(function).get("__wrapped__", function)
            vars(plain)["__dynamo_disable"] = plain


def _imports_compiler(function: Any) -> bool:
    return isinstance(function, FunctionType) and function.__code__.co_filename == torch._compile.__file__


@contextlib.contextmanager
def compiler_left_unloaded() -> Iterator[None]:
    """DDP's constructor asks Dynamo for a setting, which has its default if nothing has imported Dynamo."""
    if COMPILER in sys.modules:
        yield
        return
    asked = SimpleNamespace(
        get_optimize_ddp_mode=lambda: "ddp_optimizer", _get_optimize_ddp_mode=lambda: "ddp_optimizer"
    )
    stand_in = vars(torch)["_dynamo"] = SimpleNamespace(utils=asked, config=asked)
    try:
        yield
    finally:
        if vars(torch)["_dynamo"] is stand_in:
            del vars(torch)["_dynamo"]


def optimized_module(model: torch.nn.Module, call: Callable[..., Any]) -> torch.nn.Module:
    """What `torch.compile` returns for a module, around `call`."""
    compiled = importlib.import_module(COMPILER).OptimizedModule.__new__(
        sys.modules[COMPILER].OptimizedModule
    )
    vars(compiled)["_super_module_initialized"] = False
    torch.nn.Module.__init__(compiled)
    compiled._orig_mod = model
    vars(compiled).update(forward=call, dynamo_ctx=None, _super_module_initialized=True)
    return compiled


def graph_break_errors() -> tuple[type[Exception], ...]:
    errors = importlib.import_module(f"{COMPILER}.exc")
    return errors.Unsupported, errors.UserError


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports dynamo, which takes seconds.


class unobserved:
    """Hide capture's own tensor work from its modes. A class, since it is entered for every tensor."""

    __slots__ = ("_dispatch", "_functions")

    def __enter__(self) -> None:
        self._functions, self._dispatch = no_function_mode(), torch._C._DisableTorchDispatch()
        self._functions.__enter__()
        self._dispatch.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._dispatch.__exit__(*error)
        self._functions.__exit__(*error)


def is_dispatch_observed() -> bool:
    """False inside an operator, whose own work no dispatch mode sees."""
    return bool(torch._C._len_torch_dispatch_stack())


def schema(operator: Any) -> Any:
    return operator._schema


def sequence_number(node: Any) -> int:
    return node._sequence_nr()


def node_class_of(function: Any) -> type:
    return function._backward_cls


def saved_by(node: Any) -> list[torch.Tensor]:
    """Raises RuntimeError if one has been changed in place since."""
    held = (getattr(node, name) for name in _names_of_saved(node.__class__))
    return [each for each in tree_leaves(list(held)) if isinstance(each, torch.Tensor)]


@functools.cache
def _names_of_saved(kind: type) -> list[str]:
    if issubclass(kind, CustomFunctionNode):
        return ["saved_tensors"]
    return [name.removeprefix("_raw") for name in dir(kind) if name.startswith("_raw_saved_")]


def gives_sparse_gradient(node: Any) -> bool:
    return getattr(node, "_saved_sparse", False)


def watch_checkpoints(note: Callable[[Any, Any, bool], None], reason: str) -> None:
    """For each run of a non-reentrant one, call `note(its hooks, the checkpoint, is a recomputation)`."""

    def first(construct: Any, hooks: Any, checkpoint: Any, *args: Any) -> None:
        construct(hooks, checkpoint, *args)
        note(hooks, checkpoint, False)

    def second(construct: Any, hooks: Any, reference: Any, *args: Any) -> None:
        construct(hooks, reference, *args)
        note(hooks, reference(), True)

    registry.wrap("torch.utils.checkpoint:_checkpoint_hook.__init__", first, reason)
    registry.wrap("torch.utils.checkpoint:_recomputation_hook.__init__", second, reason)


def hooks_of_all_modules() -> list[Any]:
    return [table for name, table in vars(torch.nn.modules.module).items() if name.startswith("_global_")]


def accumulator(parameter: torch.Tensor) -> Any:
    with unobserved(), torch.inference_mode(False), torch.enable_grad():
        return parameter.view_as(parameter).grad_fn.next_functions[0][0]


def wrap_engine(wrapper: Callable[..., Any]) -> None:
    """Route `backward` and `grad` through `wrapper(run, roots, inputs, accumulate, creates_graph)`."""

    def run_backward(original: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = args[3] if len(args) > 3 else kwargs.get("inputs", ())
        creates_graph = args[2] if len(args) > 2 else kwargs.get("create_graph", False)
        run = functools.partial(original, roots, *args, **kwargs)
        return wrapper(run, roots, inputs, kwargs["accumulate_grad"], creates_graph)

    registry.wrap("torch.autograd:_engine_run_backward", run_backward, "every backward and grad ends here")


def wrap_optimizer_steps(wrapper: Callable[..., Any]) -> None:
    """Route each later optimizer's `step` through `wrapper(step, optimizer, *args, **kwargs)`."""
    add_hooks = torch.optim.Optimizer.profile_hook_step

    def wrap(step: Callable[..., Any]) -> Callable[..., Any]:
        step = _without_graph_breaks(step)
        return add_hooks(functools.wraps(step)(lambda *args, **kwargs: wrapper(step, *args, **kwargs)))

    registry.replace(
        "torch.optim:Optimizer.profile_hook_step", staticmethod(wrap), "it wraps every optimizer's step"
    )


def _without_graph_breaks(step: Any) -> Any:
    """The decorator of torch's own steps sets the gradient mode, and imports Dynamo only to evade it."""
    if getattr(step, "__code__", step) is not _use_grad_for_differentiable(len).__code__:
        return step

    @functools.wraps(step)
    def plain(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        with torch.set_grad_enabled(optimizer.defaults["differentiable"]):
            return step.__wrapped__(optimizer, *args, **kwargs)

    return plain


def skip_truncated_normal(is_skipped: Callable[[torch.Tensor], bool]) -> None:
    """It draws until every value is in range, which invented values never are. So it draws just once."""

    def initialize(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not is_skipped(tensor):
            return original(tensor, *args, **kwargs)
        with torch.no_grad():
            return tensor.normal_(generator=kwargs.get("generator"))

    registry.wrap("torch.nn.init:_no_grad_trunc_normal_", initialize, "it would never end on a hollow tensor")


def unbox_group(boxed: Any) -> Any:
    """The process group that a c10d operator was given."""
    return dist.ProcessGroup.unbox(boxed)


def name_backend(process_group: Any, name: Any) -> None:
    """Make `get_backend` answer with `name`, whatever carries the group's collectives."""
    world = dist.distributed_c10d._world
    world.pg_map[process_group] = name, world.pg_map[process_group][1]
    world.pg_backend_config[process_group] = str(dist.BackendConfig(name))


def reduction_name(boxed: Any) -> str:
    if hasattr(boxed, "op"):
        return dist.ReduceOp.RedOpType(boxed.op()).name
    # An older torch cannot unbox it, but its own caller still holds the options.
    frame = sys._getframe().f_back
    while frame:
        if reduction := getattr(frame.f_locals.get("opts"), "reduceOp", None):
            return reduction.op.name
        if isinstance(name := frame.f_locals.get("reduceOp"), str):  # Of a functional collective.
            return name.upper()
        frame = frame.f_back
    return "SUM"


def draw_worker_seed(loader: Any) -> int:
    """As `_BaseDataLoaderIter.__init__` does."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator))


@contextlib.contextmanager
def as_worker(**identity: Any) -> Iterator[None]:
    """Inside, `get_worker_info` answers as in a DataLoader's worker."""
    worker = torch.utils.data._utils.worker
    before, worker._worker_info = worker._worker_info, worker.WorkerInfo(**identity)
    try:
        yield
    finally:
        worker._worker_info = before


def uses_python_reducer(wrapper: Any) -> bool:
    return bool(wrapper._use_python_reducer)


def buffer_versions(wrapper: Any) -> list[int]:
    """Autograd's counts of the writes to the first buffer, which stands for all that DDP broadcasts."""
    return [buffer._version for buffer in wrapper.modules_buffers[:1] if not buffer.is_inference()]


def model_behind(wrapped: torch.nn.Module) -> torch.nn.Module:
    """`replicate` gives DDP only a list of the model's parameters."""
    frame = sys._getframe().f_back if type(wrapped) is torch.nn.ParameterList else None
    while frame and getattr(frame.f_locals.get("self"), "_param_list", None) is not wrapped:
        frame = frame.f_back
    return frame.f_locals["self"].module if frame else wrapped


def own_parameters(module: torch.nn.Module) -> dict[str, Any]:
    return module._parameters


def own_modules(module: torch.nn.Module) -> dict[str, Any]:
    return module._modules


def own_buffers(module: torch.nn.Module) -> dict[str, Any]:
    return module._buffers


def is_saved(module: Any, buffer: str) -> bool:
    """Whether `state_dict` holds it."""
    return buffer not in getattr(module, "_non_persistent_buffers_set", ())


def keeps_local_statistics(module: torch.nn.Module) -> bool:
    """Batch norm and the observers of quantization are made to follow each rank's own batches."""
    is_for_quantization = any(base.__module__.startswith("torch.ao.") for base in type(module).__mro__)
    return is_for_quantization or is_norm(module)


def is_norm(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._NormBase)


def is_sharded(tensor: torch.Tensor) -> bool:
    """A DTensor, or a part of FSDP's or DeepSpeed's flat weights."""
    marks = ("__tensor_flatten__", "_is_flat_param", "_fsdp_flattened", "ds_id")
    return hasattr(type(tensor), marks[0]) or not vars(tensor).keys().isdisjoint(marks)


def scaler_state(scaler: Any) -> list[torch.Tensor]:
    """A GradScaler's scale and its count towards growing it; none until it has scaled a loss."""
    tensors = (getattr(scaler, name, None) for name in ("_scale", "_growth_tracker"))
    return [tensor for tensor in tensors if tensor is not None]


def intercept_collectives(names: Iterable[str], intercept: Callable[..., Any]) -> Any:
    """Route these c10d operators through `intercept(operator, run on the backend, args, kwargs)`.

    It lasts while the result is held. Unlike a dispatch mode, it works in every thread.
    """
    library = torch.library.Library("c10d", "IMPL")
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def register(operator: Any) -> None:
        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            run = functools.partial(operator.redispatch, keys & later_keys, *args, **kwargs)
            return intercept(operator, run, args, kwargs)

        library.impl(operator, kernel, "BackendSelect", with_keyset=True)

    for name in names:
        register(getattr(torch.ops.c10d, name).default)
    return library


def result_of_collective(operator: Any, args: Any, work: Any) -> Any:
    """A c10d operator returns nothing, its Work, or its first argument and its Work."""
    if not (count := len(schema(operator).returns)):
        work.wait()
        return None
    return work.boxed() if count == 1 else (args[0], work.boxed())


def remove_reducer_hooks(wrapper: Any) -> None:
    wrapper._remove_autograd_hooks()


def without_function_mode(mode: Any) -> contextlib.AbstractContextManager[Any]:
    """Other modes and tensor subclasses stay on."""
    is_on_top = torch.overrides._get_current_function_mode() is mode
    return torch.overrides._pop_mode_temporarily() if is_on_top else contextlib.nullcontext()


def batches_loaded(iterator: Any) -> int | None:
    """None unless it is torch's iterator over a dataset that is no stream."""
    is_indexed = getattr(iterator, "_dataset_kind", None) == torch.utils.data.dataloader._DatasetKind.Map
    return iterator._num_yielded if is_indexed else None


def sampler_of(iterator: Any) -> Iterator[Any]:
    """What gives a DataLoader's iterator the indices of each batch."""
    return iterator._sampler_iter


def set_sampler_of(iterator: Any, batches: Iterator[Any]) -> None:
    iterator._sampler_iter = batches


def asks_for_draws(sampler: Any) -> bool:
    """Whether it is one of torch's that was told how many indices to draw, or to draw with replacement."""
    data = torch.utils.data
    if isinstance(sampler, data.RandomSampler):
        return sampler.replacement or sampler._num_samples not in (None, len(sampler.data_source))
    return isinstance(sampler, data.WeightedRandomSampler)


def parts_of_sequence(scheduler: Any) -> tuple[list[Any], list[int]]:
    """The schedulers of a `SequentialLR`, and the steps at which it changes between them."""
    return scheduler._schedulers, scheduler._milestones
