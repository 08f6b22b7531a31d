"""What the dispatch mode needs to know about an operator, worked out once from its schema, tags and name."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import torch

from ddplint.observe.values.operator_names import named, table
from ddplint.patches.torch_private import schema

_SIZE_ARGUMENTS = ("size", "repeats", "output_size", "pad", "n", "m", "steps", "num_classes", "num_weights")
_UNTAGGED_VIEWS = named("_unsafe_view set_ resize_")
_READ_NO_VALUES = named("is_pinned is_same_size is_set_to")
_UNTAGGED_REVEALERS = named("_unique _unique2 unique_consecutive unique_dim unique_dim_consecutive")
_TEMPLATES = named("""
    empty_like full_like ones_like zeros_like rand_like randint_like randn_like
    new_empty new_empty_strided new_full new_ones new_zeros
""")
_OVERWRITE_SELF = named("""
    copy_ fill_ zero_ _foreach_copy_ _foreach_zero_
    bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_
""")
_UNREAD = table(
    {"_amp_foreach_non_finite_check_and_unscale_": "found_inf", "rrelu_with_noise rrelu_with_noise_": "noise"}
)
_RUNNING_STATISTICS = ("running_mean", "running_var")
_BATCH_NORMS = table(
    {"native_batch_norm _native_batch_norm_legit": "training", "native_batch_norm_backward": "train"}
)
"""Each with the argument that says whether it uses the batch's own statistics."""
_RANDOM_INSIDE = table({
    """
    scaled_dot_product_attention _scaled_dot_product_attention_math _scaled_dot_product_cudnn_attention
    _scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention
    _scaled_dot_product_flash_attention_for_cpu
    """: "dropout_p",
    """
    dropout dropout_ alpha_dropout alpha_dropout_ feature_dropout feature_dropout_
    feature_alpha_dropout feature_alpha_dropout_
    """: "train",
    "native_dropout _fused_dropout": "p",
    "gru lstm rnn_relu rnn_tanh _cudnn_rnn": "dropout",
    "rrelu rrelu_ rrelu_with_noise rrelu_with_noise_": "training",
    "_fused_sdp_choice _nested_tensor_softmax_with_shape": "",
})  # fmt: skip
"""Tagged as random, though the result is no draw. Each draws only if the given argument is not zero."""
_FOREACH_IN_BOTH_FORMS = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac
    lerp lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt sigmoid sign sin sinh
    sqrt sub tan tanh trunc
"""
_FOREACH = named(
    " ".join(f"_foreach_{name} _foreach_{name}_" for name in _FOREACH_IN_BOTH_FORMS.split())
    + """
    _foreach_copy_ _foreach_max _foreach_norm _foreach_zero_ _amp_foreach_non_finite_check_and_unscale_
    _fused_adagrad_ _fused_adam_ _fused_adamw_ _fused_sgd_
    """
)
_OPENED_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor", "fsdp")
_OPENED = named("split_with_sizes_copy")


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    name: str
    namespace: str
    key: str
    """The name under which it is registered: see `operator_names`."""
    arguments: tuple[str, ...]
    defaults: dict[str, Any]
    written: tuple[str, ...]
    unread: tuple[str, ...]
    """Tensor arguments whose values do not matter to the result."""
    sizes: tuple[str, ...]
    """Arguments that can make the result larger than the inputs."""
    returns: int
    returns_fresh: bool
    """It returns something other than the arguments that it writes."""
    overwrites: bool
    """Nothing is left of the values that its written arguments had."""
    is_view: bool
    """Or it only asks about a tensor's place. Either way it touches no value."""
    is_opened: bool
    """Its kernel only calls other operators, and the dispatch mode has to see those."""
    is_foreach: bool
    """It takes lists, and treats each position in them separately."""
    is_seeded: bool
    """It may take numbers from a generator, if only for a dropout inside it."""
    is_random: bool
    """Its result is a draw."""
    is_pointwise: bool
    reveals_values: bool
    """Its result's shape, or a Python value that it returns, depends on its inputs' values."""

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **dict(zip(self.arguments, args, strict=False)), **kwargs}

    def by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
        """A foreach call's arguments for each position of its lists; any other call's as they are."""
        lengths = {len(value) for value in (*args, *kwargs.values()) if isinstance(value, list) and value}
        if not self.is_foreach or len(lengths) != 1:
            return [(args, kwargs)]
        return [
            (
                tuple(_at(index, name, value) for name, value in zip(self.arguments, args, strict=False)),
                {name: _at(index, name, value) for name, value in kwargs.items()},
            )
            for index in range(lengths.pop())
        ]

    def uses_generator(self, arguments: dict[str, Any]) -> bool:
        return self.is_random or (self.is_seeded and bool(arguments.get(_RANDOM_INSIDE[self.key])))

    def as_called(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Operator:
        if self.key in _BATCH_NORMS and self.bind(args, kwargs)[_BATCH_NORMS[self.key]]:
            return _in_training(self)
        return self


def _at(index: int, name: str, value: Any) -> Any:
    """`scalars` may be a tensor."""
    return value[index : index + 1] if isinstance(value, list) or name == "scalars" else value


@functools.cache
def describe(func: Any) -> Operator:
    signature, tags = schema(func), func.tags
    namespace, name = signature.name.split("::")
    key = name if namespace == "aten" else signature.name
    arguments = signature.arguments
    written = tuple(a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write)
    unread = tuple(a.name for a in arguments if a.is_out)
    if key in _TEMPLATES or key in _OVERWRITE_SELF:
        unread += (arguments[0].name,)
    reshapes = torch.Tag.inplace_view in tags or key in _UNTAGGED_VIEWS
    is_seeded = torch.Tag.nondeterministic_seeded in tags
    return Operator(
        name=name,
        namespace=namespace,
        key=key,
        arguments=tuple(a.name for a in arguments),
        defaults={a.name: a.default_value for a in arguments if a.has_default_value()},
        written=written,
        unread=(*unread, _UNREAD[key]) if key in _UNREAD else unread,
        sizes=tuple(a.name for a in arguments if a.name in _SIZE_ARGUMENTS),
        returns=len(signature.returns),
        returns_fresh=not written or any(r.alias_info is None for r in signature.returns),
        overwrites=bool(written) and set(written) <= set(unread),
        is_view=reshapes
        or key in _READ_NO_VALUES
        or (not written and any(a.alias_info is not None for a in arguments)),
        is_opened=namespace in _OPENED_NAMESPACES or key in _OPENED,
        is_foreach=key in _FOREACH,
        is_seeded=is_seeded,
        is_random=is_seeded and key not in _RANDOM_INSIDE,
        is_pointwise=torch.Tag.pointwise in tags,
        reveals_values=torch.Tag.dynamic_output_shape in tags
        or torch.Tag.data_dependent_output in tags
        or key in _UNTAGGED_REVEALERS,
    )


@functools.cache
def _in_training(batch_norm: Operator) -> Operator:
    """Its result then ignores the running statistics. A forward updates them, whatever its schema says."""
    updates = _RUNNING_STATISTICS if "momentum" in batch_norm.arguments else ()
    return dataclasses.replace(
        batch_norm,
        written=tuple(dict.fromkeys((*batch_norm.written, *updates))),
        unread=(*batch_norm.unread, *_RUNNING_STATISTICS),
    )
