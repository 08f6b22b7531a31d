"""Fixes for training scripts. Tiny packages with a framework's name stand in for the slow real ones."""

import json
import subprocess

import pytest

from fix.test_fixes import DDPLINT

FRAMEWORK = """import torch
def prepare(*things):
    torch.distributed.init_process_group("gloo")
    wrap = torch.nn.parallel.DistributedDataParallel
    return [wrap(each) if isinstance(each, torch.nn.Module) else each for each in things]
class Trainer:
    def __init__(self, model=None, build=None):
        self.model = model or build()
    def train(self):
        (wrapper,) = prepare(self.model)
        for _ in range(3):
            wrapper(torch.ones(2)).sum().backward()
"""
MODEL = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.spare = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)  # Two layers.
    def forward(self, x):
        return self.body(x)
"""
OPTIONAL_SPARE = MODEL + "    def extra(self, x):\n        return self.spare(x)\n"
LOOP = "for _ in range(3):\n    model(torch.ones(2)).sum().backward()\n"
WRAP = "torch.distributed.init_process_group('gloo')\nDDP = torch.nn.parallel.DistributedDataParallel\n"


def run(folder, framework, source, *options):
    package = folder / "site-packages" / framework
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(FRAMEWORK)
    header = f"import sys; sys.path.insert(0, {str(package.parent)!r}); import {framework} as framework\n"
    (folder / "train.py").write_text(header + source)
    command = [DDPLINT, "run", "--output-format", "json", *options, "train.py", "--config", "c.json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["targets"][0], (folder / "train.py").read_text().removeprefix(header)


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        (
            WRAP + "model = DDP(Net())\n" + LOOP,
            "model = DDP(Net())",
            "net = Net()\nnet.spare.requires_grad_(False)\nmodel = DDP(net)",
        ),
        (
            "loader, model = [], Net()\nloader, model = framework.prepare(loader, model)\n" + LOOP,
            "loader, model = framework",
            "model.spare.requires_grad_(False)\nloader, model = framework",
        ),
        (
            "net = Net()\ntrainer = framework.Trainer(model=net)\ntrainer.train()\n",
            "trainer = ",
            "net.spare.requires_grad_(False)\ntrainer = ",
        ),
        (
            "framework.Trainer(build=Net).train()\n",
            "# Two layers.\n",
            "# Two layers.\n        self.spare.requires_grad_(False)\n",
        ),
    ],
    ids=["own wrapper", "prepare", "trainer", "built out of sight"],
)
def test_an_unsafe_freeze_goes_into_the_users_code(tmp_path, script, old, new):
    source = OPTIONAL_SPARE + script
    report, fixed = run(tmp_path, "accelerate", source, "--fix", "--unsafe-fixes")
    assert fixed == source.replace(old, new)
    assert report["verdicts"]["default"]["result"] == "ok"


@pytest.mark.parametrize(("framework", "safe"), [("accelerate", True), ("transformers", False)])
def test_a_dead_layer_is_frozen_where_it_is_made_unless_that_changes_the_optimizer(tmp_path, framework, safe):
    source = MODEL + "framework.Trainer(model=Net()).train()\n"
    _, fixed = run(tmp_path, framework, source, "--fix")
    frozen = source.replace("layers.\n", "layers.\n        self.spare.requires_grad_(False)\n")
    assert fixed == (frozen if safe else source)


@pytest.mark.parametrize(
    ("between", "safe"),
    [("", True), ("if '--warm-up' in sys.argv:\n    model(torch.ones(2)).sum().backward()\n", False)],
    ids=["first", "after a warm-up"],
)
def test_a_freeze_is_repeated_above_the_wrap_unless_training_may_come_first(tmp_path, between, safe):
    wrap = "model = DDP(model)\n"
    source = (
        f"{MODEL}{WRAP}model = Net()\n{wrap}optimizer = torch.optim.SGD(model.parameters())\n{between}"
        f"for p in model.module.spare.parameters():\n    p.requires_grad = False\n{LOOP}"
    )
    report, fixed = run(tmp_path, "accelerate", source, "--fix")
    assert fixed == (source.replace(wrap, "model.spare.requires_grad_(False)\n" + wrap) if safe else source)
    assert report["verdicts"]["default"]["result"] == ("ok" if safe else "fails")


def test_late_cast_moves_above_the_wrap(tmp_path):
    before = "import torch\n" + WRAP + "model = torch.nn.Linear(2, 2)\n"
    loop = LOOP.replace("ones(2)", "ones(2).double()")
    source = f"{before}model = DDP(model)\nmodel.double()\n{loop}"
    _, fixed = run(tmp_path, "accelerate", source, "--fix", "--unsafe-fixes")
    assert fixed == f"{before}model.double()\nmodel = DDP(model)\n{loop}"


@pytest.mark.parametrize(
    ("framework", "flags"),
    [
        ("fairseq", {"find-unused-parameters": "--find-unused-parameters"}),
        pytest.param("determined", {}, marks=pytest.mark.slow),
    ],
)
def test_flags_are_the_frameworks_own(tmp_path, framework, flags):
    source = MODEL + "framework.Trainer(Net()).train()\n"
    report, _ = run(tmp_path, framework, source, "--show-fixes")
    fixes = report["findings"][0]["fixes"]
    assert [fix["name"] for fix in fixes] == ["freeze", "restore-path", "touch", *flags]
    assert {fix["name"]: fix["snippet"] for fix in fixes[3:] if not fix["edits"]} == flags
