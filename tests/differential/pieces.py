"""The vocabulary of generated jobs, as source templates.

In a template, `$layer` is a Linear that other blocks may share, `$own` is an attribute name private to the
block, `$n` is the block's number and `$body` holds its children. `x` is the activation and `batch` the input.

Two habits keep the oracle's answer sharp. Every condition is true about half the time, or changes within the
first five steps. Whatever can escape averaging has a gradient that is not zero, so divergence shows.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Piece:
    code: str
    init: str = ""  # Runs in the model's constructor.
    before_step: str = ""  # Runs at the start of each step, so after the wrap.
    risky: bool = False  # Likely to fail under DDP's default. It only steers the mix; the oracle judges.
    scripts: bool = True
    replays: bool = True  # Can run again inside a checkpoint, with the same result.
    lucky: bool = False  # Its path depends on random numbers.
    weight: float = 1


APPLY = "x = x + $layer(x).tanh()"
APPLY_OWN = "x = x + $own(x).tanh()"
OWN_LINEAR = "$own = nn.Linear(4, 4)"
OWN_VECTOR = "$own = nn.Parameter(torch.randn(4))"
FROZEN_LINEAR = OWN_LINEAR + ".requires_grad_(False)"

LEAVES = {
    "layer": Piece(APPLY, weight=8),
    "tied": Piece("x = x + $own($layer(x)).tanh()", OWN_LINEAR + "\n$own.weight = $layer.weight"),
    "transposed": Piece("x = x + $layer(x).tanh() @ $layer.weight.t()"),
    "scale": Piece("x = x * $own.sigmoid()", OWN_VECTOR),
    "batch_norm": Piece("x = x + $own(x)", "$own = nn.BatchNorm1d(4)", weight=2),
    "buffer": Piece("x = x + $own", 'self.register_buffer("own$n", torch.ones(4))'),
    "dropout": Piece("x = x + nn.functional.dropout($layer(x), 0.25, self.training)"),
    "embedding": Piece("x = x + $own(batch.argmax(1))", "$own = nn.Embedding(4, 4)"),
    # Without the tanh, the sparse gradient shares memory with x's, and DDP's in-place division spoils both.
    "sparse": Piece(
        "x = x + $own(batch.argmax(1)).tanh()", "$own = nn.Embedding(4, 4, sparse=True)", weight=0.5
    ),
    "zero_touch": Piece("x = x + 0.0 * $layer(x)"),
    "empty_touch": Piece("x = x + $own[:0].sum()", OWN_VECTOR),
    "rounded": Piece("x = x + $layer(x).round()"),
    "where": Piece("x = torch.where(batch > 0, x, $layer(x))"),
    "split": Piece("x = x + torch.cat([x.tanh(), $layer(x)], 1).chunk(2, 1)[0]"),
    "write_to_view": Piece("y$n = torch.zeros_like(x)\ny$n[:, :2].add_($layer(x)[:, :2])\nx = x + y$n"),
    "undefined_gradient": Piece("x = PassFirst.apply(x, $own)", OWN_VECTOR, scripts=False),
    "frozen": Piece(APPLY_OWN, FROZEN_LINEAR, weight=2),
    "frozen_bias": Piece(APPLY_OWN, OWN_LINEAR + "\n$own.bias.requires_grad_(False)"),
    "frozen_teacher": Piece("with torch.no_grad():\n    y$n = $own(x)\nx = x + y$n", FROZEN_LINEAR),
    "all_reduce": Piece("dist.all_reduce(x.detach().mean(0))", scripts=False, replays=False),
    "unused": Piece("pass", OWN_LINEAR, risky=True),
    "discarded": Piece("$layer(x)", risky=True),
    "weight_only": Piece("x = x + (x @ $layer.weight).tanh()", risky=True),
    "detach": Piece("x = x + $layer(x).detach()", risky=True),
    "data": Piece("x = x + $own.data", OWN_VECTOR, risky=True, scripts=False),
    "item": Piece("x = x + float($own.sum().item())", OWN_VECTOR, risky=True),
    "no_grad": Piece("with torch.no_grad():\n    y$n = $layer(x)\nx = x + y$n", risky=True),
    "argmax": Piece("x = x + $layer(x).argmax(1, keepdim=True)", risky=True),
    "comparison": Piece("x = x + ($layer(x) > 0).float()", risky=True),
    "dtype_only": Piece("x = x.type_as($own) + torch.ones_like($own)", OWN_VECTOR, risky=True),
    "dropped_from_list": Piece("y$n = [$layer(x), x.tanh()]\nx = x + y$n[1]", risky=True),
    "cut_trunk": Piece("x = x.detach()", risky=True, replays=False),
    "expert": Piece(
        "y$n = (batch[:, $n % 4] > 1).nonzero().squeeze(1)\n"
        "if y$n.numel() > 0:\n    x = x.index_add(0, y$n, $layer(x[y$n]))",
        risky=True,
        lucky=True,
    ),
    "expert_always_run": Piece(
        "y$n = (batch[:, $n % 4] > 1).nonzero().squeeze(1)\nx = x.index_add(0, y$n, $layer(x[y$n]))"
    ),
    "frozen_after_wrap": Piece(APPLY_OWN, OWN_LINEAR, "$own.requires_grad_(False)", True, False),
    "thawed_after_wrap": Piece(APPLY_OWN, FROZEN_LINEAR, "$own.requires_grad_(True)", True, False),
    "thawed_later": Piece(APPLY_OWN, FROZEN_LINEAR, "$own.requires_grad_(number >= 3)", True, False),
    "toggled": Piece(APPLY_OWN, OWN_LINEAR, "$own.requires_grad_(number % 2 == 0)", True, False),
    "replaced": Piece(
        APPLY_OWN,
        OWN_LINEAR,
        "if number == 2:\n    $own.weight = nn.Parameter($own.weight.detach().clone())",
        risky=True,
        scripts=False,
    ),
    "unregistered": Piece("x = x + $own[0](x).tanh()", "$own = [nn.Linear(4, 4)]", risky=True, scripts=False),
}

CONDITIONS = {
    "chance": Piece("float(torch.rand(1)) < 0.5", weight=2, lucky=True),
    "python_chance": Piece("random.random() < 0.5", scripts=False, lucky=True, replays=False),
    "numpy_chance": Piece("np.random.rand() < 0.5", scripts=False, lucky=True, replays=False, weight=0.5),
    "shared_chance": Piece(
        "$own.random() < 0.5", "$own = random.Random($n + 1)", scripts=False, replays=False, weight=0.5
    ),
    "shared_generator": Piece(
        "float(torch.rand(1, generator=$own)) < 0.5",
        "$own = torch.Generator().manual_seed($n)",
        scripts=False,
        replays=False,
        weight=0.5,
    ),
    "data": Piece("bool(batch.flatten()[$n % 16] > 0)", weight=2, lucky=True),
    "vote": Piece(
        "ranks_sum(batch.flatten()[$n % 16]) > 0", scripts=False, lucky=True, replays=False, weight=0.5
    ),
    "rank": Piece("dist.get_rank() == $n % 2", scripts=False),
    "even_step": Piece("$own % 2 == 0", "$own = 0", "$own = number", scripts=False),
    "after_warmup": Piece("$own >= 3", "$own = 0", "$own = number", scripts=False),
    "flag_on": Piece("$own", "$own = True", weight=0.5),
    "flag_off": Piece("$own", "$own = False", weight=0.5),
    "training": Piece("self.training", weight=0.5),
}

SEGMENT = "def segment$n(x):\n    $body\n    return x\n"
GROUPS = {
    "branch": Piece("if $condition:\n    $body", risky=True, weight=10),
    "either": Piece("if $condition:\n    $body\nelse:\n    " + APPLY, risky=True, weight=3),
    "same_in_both_arms": Piece("if $condition:\n    $body\nelse:\n    x = x.tanh()\n    $body", weight=2),
    "complementary": Piece(
        "early$n = $condition\nif early$n:\n    $body\nx = x.tanh()\nif not early$n:\n    $body", weight=2
    ),
    "harmless_branch": Piece("if $condition:\n    x = x.tanh()\n$body"),
    "repeated": Piece("for _ in range(2):\n    $body"),
    "once_or_twice": Piece("for _ in range(2 if $condition else 1):\n    $body", weight=2),
    "non_reentrant": Piece(
        SEGMENT + "x = checkpoint(segment$n, x, use_reentrant=False)", scripts=False, weight=4
    ),
    "reentrant": Piece(SEGMENT + "x = checkpoint(segment$n, x, use_reentrant=True)", scripts=False, weight=5),
    "reentrant_on_batch": Piece(
        SEGMENT + "x = x + checkpoint(segment$n, batch, use_reentrant=True)", risky=True, scripts=False
    ),
    "reentrant_on_list": Piece(
        SEGMENT + "x = x + checkpoint(lambda xs: segment$n(xs[0]), [x], use_reentrant=True)",
        risky=True,
        scripts=False,
    ),
}


@dataclass(frozen=True)
class Output:
    """How forward packs `main` and `extra`, and how the loss reads them from `out`."""

    code: str
    main: str
    extra: str | None = None
    risky: bool = False
    scripts: bool = True
    weight: float = 1


OUTPUTS = {
    "tensor": Output("main", "out", weight=7),
    "tuple": Output("main, extra", "out[0]", "out[1]"),
    "list": Output("[main, extra]", "out[0]", "out[1]"),
    "dict": Output('{"main": main, "extra": extra}', 'out["main"]', 'out["extra"]'),
    "nested": Output('{"a": [main], "b": (None, extra)}', 'out["a"][0]', 'out["b"][1]', scripts=False),
    "named_tuple": Output("Pair(main, extra)", "out.main", "out.extra", scripts=False),
    "dataclass": Output("Record(main, extra)", "out.main", "out.extra", scripts=False),
    "opaque": Output("SimpleNamespace(main=main, extra=extra)", "out.main", "out.extra", scripts=False),
    "half_opaque": Output("main, SimpleNamespace(extra=extra)", "out[0]", "out[1].extra", scripts=False),
}

LOSS = "loss_of(ddp(draw()))"
LOOPS = {
    "plain": Piece(f"return {LOSS}", weight=14),
    "two_forwards": Piece(f"return {LOSS} + {LOSS}", weight=2),
    "two_passes": Piece(f"{LOSS}.backward()\nreturn {LOSS}"),
    "forward_dropped": Piece(f"ddp(draw())\nreturn {LOSS}"),
    "accumulate": Piece(f"with ddp.no_sync():\n    {LOSS}.backward()\nreturn {LOSS}", weight=2),
    "accumulate_later": Piece(
        f"if number > 0:\n    with ddp.no_sync():\n        {LOSS}.backward()\nreturn {LOSS}"
    ),
    "backward_in_no_sync": Piece(f"loss = {LOSS}\nwith ddp.no_sync():\n    loss.backward()"),
    "weight_penalty": Piece(f"return {LOSS} + model.head.weight.square().sum()"),
    "gradient_penalty": Piece(
        "batch = draw().requires_grad_()\nloss = loss_of(ddp(batch))\n"
        "(slope,) = torch.autograd.grad(loss, batch, create_graph=True)\nreturn loss + slope.square().mean()"
    ),
    "logged_loss": Piece(f"loss = {LOSS}\nranks_sum(loss)\nreturn loss"),
    "barrier": Piece(f"if number % 3 == 1:\n    dist.barrier()\nreturn {LOSS}"),
    "vote_to_skip": Piece(
        f"loss = {LOSS}\nif ranks_sum(torch.randn(())) > 0:\n    loss.backward()", lucky=True
    ),
    "skip_by_step": Piece(f"loss = {LOSS}\nif number % 3 != 2:\n    loss.backward()"),
    "validate": Piece(f"{LOSS}.backward()\nif number % 3 == 1:\n    validate(ddp)"),
    "validate_module": Piece(f"{LOSS}.backward()\nif dist.get_rank() == 0:\n    validate(ddp.module)"),
    "validate_on_rank_zero": Piece(f"{LOSS}.backward()\nif dist.get_rank() == 0:\n    validate(ddp)"),
    "two_backwards": Piece(f"first, second = {LOSS}, {LOSS}\nfirst.backward()\nreturn second", risky=True),
    "retained_graph": Piece(f"loss = {LOSS}\nloss.backward(retain_graph=True)\nreturn loss", risky=True),
    "sync_first": Piece(f"{LOSS}.backward()\nwith ddp.no_sync():\n    {LOSS}.backward()", risky=True),
    "never_sync": Piece(f"with ddp.no_sync():\n    return {LOSS}", risky=True),
    "bypass": Piece("return loss_of(ddp.module(draw()))", risky=True),
    "bypass_once": Piece(f"return {LOSS} + loss_of(ddp.module(draw()))"),
    "assigned_gradient": Piece(
        f"(model.head.weight.grad,) = torch.autograd.grad({LOSS}, model.head.weight)", risky=True
    ),
    "head_only": Piece(f"{LOSS}.backward(inputs=list(model.head.parameters()))", risky=True),
    "skip_on_data": Piece(
        "batch = draw()\nloss = loss_of(ddp(batch))\nif batch.sum() > 0:\n    loss.backward()",
        lucky=True,
        risky=True,
    ),
    "logged_on_rank_zero": Piece(
        f"loss = {LOSS}\nif dist.get_rank() == 0:\n    ranks_sum(loss)\nreturn loss", risky=True
    ),
    "gather_of_varying_size": Piece(
        "rows = draw()[: random.randint(1, 2)]\n"
        f"dist.all_gather([torch.empty_like(rows), torch.empty_like(rows)], rows)\nreturn {LOSS}",
        risky=True,
        lucky=True,
    ),
}
# Reentrant checkpoints refuse these loops, with or without DDP.
LOOPS_WITH_PARTIAL_BACKWARD = {"gradient_penalty", "assigned_gradient", "head_only"}

# A job gets each definition and import whose key occurs in its text.
DEFINITIONS = {
    "PassFirst": "class PassFirst(torch.autograd.Function):\n"
    "    @staticmethod\n    def forward(ctx, first, second):\n        return first + second\n\n"
    "    @staticmethod\n    def backward(ctx, grad):\n        return grad, None",
    "Pair(": "class Pair(NamedTuple):\n    main: torch.Tensor\n    extra: torch.Tensor",
    "Record(": "@dataclass\nclass Record:\n    main: torch.Tensor\n    extra: torch.Tensor",
    "ranks_sum(": "def ranks_sum(value):\n    total = value.detach().clone()\n"
    "    dist.all_reduce(total)\n    return total.item()",
    "validate(": "def validate(module):\n    module.eval()\n"
    "    with torch.no_grad():\n        module(draw())\n    module.train()",
}
IMPORTS = {
    "itertools.": "import itertools",
    " random.": "import random",
    "@dataclass": "from dataclasses import dataclass",
    "SimpleNamespace": "from types import SimpleNamespace",
    "NamedTuple": "from typing import NamedTuple",
    "np.": "import numpy as np",
    "torch.": "import torch",
    "dist.": "import torch.distributed as dist",
    "nn.": "from torch import nn",
    "checkpoint(": "from torch.utils.checkpoint import checkpoint",
}
