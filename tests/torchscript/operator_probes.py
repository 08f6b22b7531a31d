"""Builds a scripted module that calls every public operator which accepts generic arguments.

Each tensor argument of each call is a parameter of its own, and each result has a call of its own.
"""

import contextlib
import re

import torch

SIMPLE = {"number": "0.5", "float": "0.5", "int": "1", "bool": "False", "List[int]": "[2, 2]"}
# Kernels of other devices, layouts or dtypes, and those that end the process on arguments like these.
SKIPPED = re.compile(
    r"^_|backward|cudnn|miopen|mkldnn|fbgemm|quant|sparse|rnn|lstm|gru|^native_|^set_|grad|slice_inverse"
)

# What the generic arguments cannot reach. Each `{}` is a new 2x2 parameter.
BY_HAND = [
    "{}.long()",
    "{}.to(torch.bool)",
    "{}.to(torch.float64)",
    "{}.to({}.argmax())",
    "{}.type_as({} > 0)",
    "{}.data",
    "torch.tensor(float({}.sum()))",
    "torch.where({} > 0, {}, {})",
    "torch.where({} > 0)[0]",
    "torch.index_select({}, 0, {}.argmax(0))",
    "torch.gather({}, 0, {}.argsort())",
    "torch.masked_fill({}, {} > 0, 1.0)",
    "{}[{} > 0]",
    "torch.embedding({}, {}.argmax(0))",
    "torch.zeros([2, 2]).copy_({})",
    "torch.zeros([2, 2], dtype=torch.int64).copy_({})",
    "({} * 2).detach_()",
    "({} * 2).zero_()",
    "torch.conv2d({}.view(1, 1, 2, 2), {}.view(1, 1, 2, 2), {}.sum().view(1))",
    "torch.layer_norm({}, [2, 2], {}, {})",
    "torch.max_pool1d_with_indices({}, [2])[1]",
    "torch.max_pool1d_with_indices({}, [2])[0]",
    "torch.meshgrid([{}[0], {}[0]], indexing='ij')[1]",
    "torch.broadcast_tensors([{}, {}])[0]",
    "torch.split({}, 1)[1]",
    "torch._unique2({}, True, True, True)[1]",
]


def spell_argument(argument):
    kind = str(argument.type)
    if kind in ("Tensor", "Optional[Tensor]"):
        return "{}"
    if argument.has_default_value():
        return None
    return "[{}, {}]" if kind == "List[Tensor]" else SIMPLE.get(kind, "None")


def generic_calls():
    for schema in torch._C._jit_get_all_schemas():
        space, name = schema.name.split("::")
        takes_tensor = schema.arguments and "Tensor" in str(schema.arguments[0].type)
        if space != "aten" or SKIPPED.search(name) or not takes_tensor or schema.is_mutable:
            continue
        words, by_name = [], False
        for argument in schema.arguments:
            word = spell_argument(argument)
            by_name |= word is None or argument.kwarg_only
            if word is not None:
                words.append(f"{argument.name}={word}" if by_name else word)
        call = f"torch.ops.aten.{name}({', '.join(words)})"
        for index, result in enumerate(schema.returns):
            picked = f"{call}[{index}]" if len(schema.returns) > 1 else call
            if str(result.type) in ("Tensor", "List[Tensor]"):
                yield picked if str(result.type) == "Tensor" else f"{picked}[0]"


def new_parameter():
    """Positive definite and within (0, 1), which suits most operators."""
    return torch.nn.Parameter(torch.tensor([[0.6, 0.2], [0.2, 0.7]]))


def runs(call):
    names = [f"p{index}" for index in range(call.count("{}"))]
    source = f"def probe({', '.join(names)}):\n    return {call.format(*names)}\n"
    with contextlib.suppress(Exception):
        return torch.is_tensor(torch.jit.CompilationUnit(source).probe(*(new_parameter() for _ in names)))
    return False


def build():
    """Returns the module, and for each parameter's name the call that uses it."""
    module, uses, lines = torch.nn.Module(), {}, []
    for call in [*filter(runs, sorted(set(generic_calls()))), *BY_HAND]:
        names = [f"p{len(uses) + index}" for index in range(call.count("{}"))]
        for name in names:
            module.register_parameter(name, new_parameter())
            uses[name] = call.format(*("HERE" if each == name else "p" for each in names))
        lines.append(f"    results.append({call.format(*(f'self.{name}' for name in names))})\n")
    scripted = torch.jit.script(module)
    scripted.define(f"def forward(self):\n    results = []\n{''.join(lines)}    return results\n")
    return scripted, uses
