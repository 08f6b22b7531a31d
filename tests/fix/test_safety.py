"""Plain --fix edits only what is right for data, arguments and targets that it did not see.

Every case is a small project with a failing job. One command fixes them all, since starting is slow.
"""

import json
import runpy
import textwrap
from dataclasses import dataclass, field

import pytest

from fix.test_fixes import check

NET = """import copy
import torch
from torch import nn
{top}
class Net({base}):
    def __init__(self, option=False):
        super().__init__()
        self.body = nn.Linear(2, 2)
{init}
    def forward(self, x, option=False):
{forward}
        return self.body(x)
{methods}
def job(option=False):
    model = Net()
{setup}
    def step(ddp):
{step}
        return ddp(torch.ones(2)).sum()
    return model, step
"""
INDENTS = {"top": 0, "init": 8, "forward": 8, "methods": 4, "setup": 4, "step": 8}


@dataclass
class Case:
    outcome: str
    """For a safe case, the line that is added. Otherwise a part of the reason that is given."""
    top: str = ""
    base: str = "nn.Module"
    init: str = "self.spare = nn.Linear(2, 2)"
    forward: str = ""
    methods: str = ""
    setup: str = ""
    step: str = ""
    files: dict = field(default_factory=dict)

    def sources(self):
        parts = {name: textwrap.indent(getattr(self, name), " " * n) for name, n in INDENTS.items()}
        return {"network.py": NET.format(base=self.base, **parts), **self.files}


FREEZE = "self.spare.requires_grad_(False)"
NAMED, UNNAMED, SHARED = "names `spare`", "without naming it", "may share `spare`"
NOT_FIRST = "may use the model before it freezes them"
FREEZING_TRAIN = (
    "def train(self, mode=True):\n    {}self.spare.requires_grad_(False)\n    return super().train(mode)"
)


def holder(init):
    head = "class Holder(nn.Module):\n    def __init__(self, other):\n        super().__init__()\n"
    return head + textwrap.indent(init, " " * 8)


SAFE = {
    "dead": Case(FREEZE),
    "ordinary training code": Case(
        FREEZE,
        init="self.spare = nn.Sequential(nn.Linear(2, 2), nn.ReLU())\n"
        "nn.init.zeros_(self.spare[0].bias)\n"
        "for m in self.modules():\n    if isinstance(m, nn.Linear):\n        m.bias.data.zero_()",
        setup="optimizer = getattr(torch.optim, 'S' + 'GD')\n"
        "optimizer = torch.optim.SGD(model.parameters())\n"
        "print(model, sum(p.numel() for p in model.parameters() if p.requires_grad))",
    ),
    "a namesake in another class": Case(
        FREEZE, top="class Other(nn.Module):\n    def forward(self, x):\n        return self.spare(x)"
    ),
    "reflection in a file that never meets the model": Case(
        FREEZE, files={"tool.py": "def pick(thing, name):\n    return getattr(thing, name)"}
    ),
    "made only under some arguments": Case(FREEZE, init="if not option:\n    self.spare = nn.Linear(2, 2)"),
    "a copy in a dead module": Case(
        "self.spare.own.requires_grad_(False)",
        top=holder("self.other = other\nself.own = copy.deepcopy(other)"),
        init="self.spare = Holder(self.body)",
    ),
    "frozen first thing": Case(
        "model.spare.requires_grad_(False)", step="ddp.module.spare.requires_grad_(False)"
    ),
}
UNSAFE = {
    "used later": Case(NAMED, forward="if option:\n    x = self.spare(x)"),
    "used on a GPU": Case(NAMED, forward="if x.is_cuda:\n    x = self.spare(x)"),
    "analysed in eval mode": Case("branches that were not analysed", setup="model.eval()"),
    "used by another target": Case(
        NAMED,
        methods="def tune(self, x):\n    return self.spare(x)",
        top="def finetune():\n    return job(True)",
    ),
    "used in a file that imports nothing": Case(NAMED, files={"losses.py": "f = lambda m, x: m.spare(x)"}),
    "used in a notebook": Case("may name `spare`", files={"tune.ipynb": '{"cells": ["model.spare(x)"]}'}),
    "used by a subclass": Case(
        NAMED,
        files={
            "tuned.py": "from network import Net as Base\nclass T(Base):\n    f = lambda self: self.spare"
        },
    ),
    "used by a base class": Case(
        NAMED, base="Base", top="class Base(nn.Module):\n    def f(self, x):\n        return self.spare(x)"
    ),
    "named in a string": Case(NAMED, top="TRAINED = ['spare.weight']"),
    "aliased": Case(NAMED, init="self.spare = nn.Linear(2, 2)\nself.later = [self.spare]"),
    "aliased before it is assigned": Case(SHARED, init="layer = nn.Linear(2, 2)\nself.spare = layer"),
    "shared with a container": Case(
        SHARED, init="layer = nn.Linear(2, 2)\nself.spare = nn.Sequential(layer)"
    ),
    "hooks itself in": Case(
        "to `other.register_forward_hook`",
        top=holder(
            "self.own = nn.Linear(2, 2)\nif not other.training:\n    other.register_forward_hook(self)"
        ),
        init="self.spare = Holder(self.body)",
    ),
    "computed name": Case(UNNAMED, forward="if option:\n    x = getattr(self, option)(x)"),
    "computed name in an importer": Case(
        UNNAMED, files={"tune.py": "import network\nf = lambda m, name: m.get_submodule(name)"}
    ),
    "computed name and import": Case(
        UNNAMED,
        files={"tune.py": "import importlib\nf = lambda a, b: getattr(importlib.import_module(a).Net(), b)"},
    ),
    "children": Case(UNNAMED, forward="if option:\n    for layer in self.children():\n        x = layer(x)"),
    "weight penalty": Case(UNNAMED, step="if option:\n    return sum(p.sum() for p in ddp.parameters())"),
    "filtered optimizer": Case(
        UNNAMED, setup="torch.optim.SGD([p for p in model.parameters() if p.requires_grad])"
    ),
    "indexed": Case(
        "names `heads`",
        init="self.heads = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])",
        forward="x = self.heads[int(option)](x)",
    ),
    "keyed": Case(
        "names `heads`",
        init="self.heads = nn.ModuleDict()\nself.heads['a'] = nn.Identity()\n"
        "self.heads['spare'] = nn.Linear(2, 2)",
        forward="x = self.heads[option or 'a'](x)",
    ),
    "owned by a library class": Case("`Sequential` brings", base="nn.Sequential"),
    "handed to a library": Case(
        "hand the model to `peft.adapt`",
        top="def tune(net):\n    import peft\n    peft.adapt(net)",
        setup="if option:\n    tune(model)",
    ),
    "frozen under some arguments": Case(
        NOT_FIRST, step="if not option:\n    model.spare.requires_grad_(False)"
    ),
    "frozen after a warm-up": Case(
        NOT_FIRST, step="if option:\n    return ddp(torch.ones(2)).sum()\nmodel.spare.requires_grad_(False)"
    ),
    "thawed under some arguments": Case(
        "sets or reads `requires_grad`",
        step="model.spare.requires_grad_(False)\nif option:\n    model.spare.requires_grad_(True)",
    ),
    "frozen by a train() with outside state": Case(
        "may act otherwise",
        top="RESUMED = []",
        methods=FREEZING_TRAIN.format("if not RESUMED: "),
        step="ddp.train()",
    ),
}
CASES = SAFE | UNSAFE


def made_unique(text, name):
    """The cases share a folder, so each needs names of its own."""
    number = list(CASES).index(name)
    for word in ("spare", "network", "heads"):
        text = text.replace(word, f"{word}_{number}_")
    return text


def files_of(name):
    return {made_unique(f"network/{k}", name): made_unique(v, name) for k, v in CASES[name].sources().items()}


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    """The folder after one --fix, and each case's report."""
    folder = tmp_path_factory.mktemp("cases")
    for name in CASES:
        for path, text in files_of(name).items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text)
    targets = [made_unique("network/network.py", name) for name in CASES]
    done = check(folder, "--fix", "--output-format", "json", *targets)
    assert done.returncode == 1, done.stdout + done.stderr
    return folder, dict(zip(CASES, json.loads(done.stdout)["targets"], strict=True))


@pytest.mark.parametrize("name", SAFE)
def test_a_safe_freeze_is_applied(fixed, name):
    folder, reports = fixed
    path, before = next(iter(files_of(name).items()))
    added = [
        line.strip() for line in (folder / path).read_text().splitlines() if line not in before.splitlines()
    ]
    assert added == [made_unique(SAFE[name].outcome, name)], reports[name]["findings"]
    assert reports[name]["verdicts"]["default"]["result"] == "ok"


def test_a_safe_freeze_holds_where_other_arguments_leave_the_layer_out(fixed):
    path = fixed[0] / made_unique("network/network.py", "made only under some arguments")
    net = runpy.run_path(str(path))["Net"]
    assert [p.requires_grad for p in net().parameters()] == [True, True, False, False]
    assert [p.requires_grad for p in net(option=True).parameters()] == [True, True]


@pytest.mark.parametrize("name", UNSAFE)
def test_an_unsafe_freeze_is_only_offered_and_says_why(fixed, name):
    folder, reports = fixed
    assert {path: (folder / path).read_text() for path in files_of(name)} == files_of(name)
    fix = reports[name]["findings"][0]["fixes"][0]
    assert (fix["name"], fix["applicability"]) == ("freeze", "unsafe")
    assert made_unique(UNSAFE[name].outcome, name) in fix["effect"]
