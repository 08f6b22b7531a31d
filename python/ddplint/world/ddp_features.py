"""Which of DDP's options and hooks the reducer's model covers. Any other is named in the report."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ddplint.observe.recorder import Recorder
from ddplint.patches import torch_private

_MODELLED_OPTIONS = {
    "self", "module", "find_unused_parameters", "static_graph", "broadcast_buffers", "forward_sync_buffers",
    "init_sync", "process_group", "device_mesh",
}  # fmt: skip
_HARMLESS_OPTIONS = {
    "device_ids", "output_device", "dim", "check_reduction", "gradient_as_bucket_view", "bucket_cap_mb",
    "bucket_cap_mb_list", "batched_grad_copy", "lazy_bucket_allocation",
}  # fmt: skip
_TORCH_HOOKS = "torch.distributed.algorithms.ddp_comm_hooks."
_AVERAGING_HOOKS = {"default_hooks", "powerSGD_hook", "quantization_hooks"}
_LOCAL_HOOKS = {"debugging_hooks", "post_localSGD_hook"}
_MANUAL_FINALIZATION = "require_manual_backward_finalization"


def check_options(options: dict[str, Any], recorder: Recorder) -> None:
    """`options` are those that the constructor was given."""
    for name, value in options.items():
        if name not in _MODELLED_OPTIONS | _HARMLESS_OPTIONS and value is not None and value is not False:
            recorder.give_up(f"DDP's option `{name}` is not modelled")
    if not options.get("init_sync", True):
        recorder.remark("with init_sync=False, the ranks are taken to start with equal weights and buffers")


def check_hook(hook: Any, recorder: Recorder) -> None:
    name, module = getattr(hook, "__name__", type(hook).__name__), getattr(hook, "__module__", None) or ""
    family = module.removeprefix(_TORCH_HOOKS) if module.startswith(_TORCH_HOOKS) else None
    if family in _LOCAL_HOOKS:
        recorder.give_up(f"the communication hook `{name}` does not average over all ranks")
    elif family not in _AVERAGING_HOOKS:
        recorder.remark(f"the communication hook `{name}` was not run, and is taken to average the gradients")
    elif inner := inspect.getclosurevars(hook).nonlocals.get("hook"):  # As from fp16_compress_wrapper.
        check_hook(inner, recorder)


def install(wrapper_class: Any, recorder: Recorder) -> None:
    def refuse(name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: recorder.give_up(f"DDP's `{name}` is not modelled")

    def set_manual(wrapper: Any, value: bool) -> None:
        vars(wrapper)[_MANUAL_FINALIZATION] = value
        if value:
            refuse(_MANUAL_FINALIZATION)()

    wrapper_class.register_comm_hook = lambda wrapper, state, hook: check_hook(hook, recorder)
    torch_private.silence_reducer_methods(wrapper_class)
    # What an older torch lacks stays missing, since jobs test for it.
    for name in ("finalize_backward", *torch_private.UNMODELLED_METHODS):
        if hasattr(wrapper_class, name):
            setattr(wrapper_class, name, refuse(name))
    if hasattr(wrapper_class, "finalize_backward"):
        manual = property(lambda wrapper: vars(wrapper).get(_MANUAL_FINALIZATION, False), set_manual)
        setattr(wrapper_class, _MANUAL_FINALIZATION, manual)
