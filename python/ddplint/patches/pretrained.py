"""Builds a pretrained model from its configuration alone."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import nn

from ddplint.patches import flash_attention, parallelism, quantized, registry
from ddplint.patches.weight_files import make_up_weights
from ddplint.world.devices import devices

Note = Callable[[str], None]
_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)
_LOADING_OPTIONS = (
    "device_map", "max_memory", "low_cpu_mem_usage", "use_safetensors", "trust_remote_code", "adapter_kwargs",
    "ignore_mismatched_sizes", "_from_auto", "_commit_hash", "output_loading_info",
)  # fmt: skip
_NO_KEYS: dict[str, list[str]] = {
    "missing_keys": [],
    "unexpected_keys": [],
    "mismatched_keys": [],
    "error_msgs": [],
}


def install(note: Note, refuse: Callable[[str], NoReturn]) -> None:
    def from_pretrained(cls: Any, /, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        plan, size = options.pop("tp_plan", None), options.pop("tp_size", None)
        # Before transformers could shard a model itself, this option was for expert parallelism alone.
        splits_experts = options.get("distributed_config") and not hasattr(cls, "prepare_distribute_model")
        if splits_experts or (size > 1 if size else plan):
            refuse(parallelism.refusal("expert" if splits_experts else "tensor", "from_pretrained"))
        with _same_on_all_ranks():
            return _transformers_model(cls, pretrained_model_name_or_path, args, options, note)

    for name, value in {
        "transformers.modeling_utils:PreTrainedModel.from_pretrained": classmethod(from_pretrained),
        "diffusers.models.modeling_utils:ModelMixin.from_pretrained": classmethod(_diffusers_model),
        "timm.models._builder:load_pretrained": lambda model, *_, **__: make_up_weights(model),
    }.items():
        registry.replace(name, value, "weights are not needed")


@contextlib.contextmanager
def _same_on_all_ranks() -> Iterator[None]:
    """As weights from a file are, whatever each rank's seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def _hub_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in _HUB_OPTIONS if name in options}


@_same_on_all_ranks()
def _diffusers_model(cls: Any, /, pretrained_model_name_or_path: Any, **options: Any) -> Any:
    model = cls.from_config(
        cls.load_config(pretrained_model_name_or_path, **_hub_options(options)), **options
    )
    return model.to(options.get("torch_dtype") or torch.float32).eval()


def _transformers_model(cls: Any, name: Any, args: Any, options: dict[str, Any], note: Note) -> Any:
    hub = _hub_options(options)
    loading = {key: options.pop(key, None) for key in _LOADING_OPTIONS}
    dtype = options.pop("dtype", None) or options.pop("torch_dtype", None)
    attention = options.pop("attn_implementation", None)
    bits = _quantization(options)
    layout, mesh = options.pop("distributed_config", None), options.pop("device_mesh", None)
    if layout:
        layout, _, mesh = cls.prepare_distribute_model(layout, device_mesh=mesh)
    config = copy.deepcopy(options.pop("config", None))
    if config is None or isinstance(config, str):
        config, options = cls.config_class.from_pretrained(
            config or name, return_unused_kwargs=True, **hub, **options
        )
    config.name_or_path = str(name)

    choices: dict[str, Any] = {}
    if "flash" in str(attention or getattr(config, "_attn_implementation", "")):
        note(flash_attention.CAVEAT)
        attention = "sdpa" if getattr(cls, "_supports_sdpa", False) else "eager"
    if attention:
        choices["attn_implementation"] = attention
    if dtype not in (None, "auto"):
        choices["dtype" if hasattr(config, "dtype") else "torch_dtype"] = dtype
    accepted = inspect.signature(cls.__init__).parameters
    choices.update(zip(list(accepted)[2:], args, strict=False))
    model = cls._from_config(
        config, **choices, **{key: options[key] for key in options.keys() & accepted.keys()}
    )
    if layout:
        model = cls.maybe_distribute_model(model, layout, mesh)
    if model.can_generate():
        with contextlib.suppress(OSError, ValueError):
            model.generation_config = type(model.generation_config).from_pretrained(name, **hub)
    if bits:
        note(quantized.NOTE)
        _quantize(model, bits)
    if loading["device_map"] is not None or bits:
        devices.forget([*model.parameters(), *model.buffers()])
    return (model.eval(), _NO_KEYS) if loading["output_loading_info"] else model.eval()


def _quantization(options: dict[str, Any]) -> int:
    config = options.pop("quantization_config", None)
    wanted = [
        bits
        for bits in (4, 8)
        if options.pop(f"load_in_{bits}bit", False) or getattr(config, f"load_in_{bits}bit", False)
    ]
    return wanted[0] if wanted else 0


def _quantize(model: Any, bits: int) -> None:
    head = model.get_output_embeddings() or list(model.children())[-1]
    for module in model.modules():
        if type(module) is nn.Linear and module is not head:
            quantized.convert(module, bits)
    setattr(model, f"is_loaded_in_{bits}bit", True)  # peft looks for this.
