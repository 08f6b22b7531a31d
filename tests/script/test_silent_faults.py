"""The rules about data and the update, on whole scripts. Each run covers many cases, to stay quick."""

import json
import re
from pathlib import Path

import pytest

from check.running import ROOT, ddplint
from ddplint.observe.training.schedules import end_of_decay
from script.running import SCRIPTS, run

RULES = re.findall(r'^RULE\("([^"]+)".* silent,', (ROOT / "rules/rules.def").read_text(), re.MULTILINE)
BY_HAND = "resummed-gradient"
"""Its examples have no wrapper, so they cannot share a run with the others."""
RULES.remove(BY_HAND)
ONE_AFTER_ANOTHER = """import runpy, sys, torch.distributed
for path in sys.argv[1:]:
    runpy.run_path(path)
    torch.distributed.destroy_process_group()
"""


def examples_of(rule):
    return re.findall(r"```python\n(.*?)```", ddplint("rule", rule).stdout, re.DOTALL)


def findings_of(report):
    return [each for each in report["findings"] if "default" in each["settings"]]


def run_together(folder, which):
    sources = {f"{rule}.py": examples_of(rule)[which] for rule in RULES}
    for name, source in {"all.py": ONE_AFTER_ANOTHER, **sources}.items():
        (folder / name).write_text(source)
    # Schedules, gathers and divisors are read from the first steps of a run.
    order = sorted(sources, key=lambda name: ("schedule" not in name, "DataLoader" in sources[name]))
    return run("all.py", *order, cwd=folder)


def test_each_bad_example_earns_its_rule_alone(tmp_path):
    code, report = run_together(tmp_path, 0)
    found = [(Path(each["location"]["file"]).stem, each["rule"]) for each in findings_of(report)]
    assert sorted(found) == [(rule, rule) for rule in RULES]
    assert {each["severity"] for each in findings_of(report)} == {"warning"}
    assert (code, report["verdicts"]["default"]["result"]) == (1, "ok")


def test_the_good_examples_are_clean(tmp_path):
    code, report = run_together(tmp_path, 1)
    assert (code, findings_of(report)) == (0, [])


@pytest.mark.parametrize(("which", "rules"), [(0, [BY_HAND]), (1, [])])
def test_the_examples_without_a_wrapper(which, rules, tmp_path):
    (tmp_path / "train.py").write_text(examples_of(BY_HAND)[which])
    code, report = run("train.py", cwd=tmp_path)
    assert (code, [each["rule"] for each in findings_of(report)]) == (len(rules), rules)


def test_other_spellings_are_found_at_their_lines(tmp_path):
    script = SCRIPTS / "divided_data.py"
    lines = enumerate(script.read_text().splitlines(), 1)
    marked = [(number, mark) for number, line in lines if (mark := line.rpartition("  # ")[2]) in RULES]
    _, report = run(script, "--faults", cwd=tmp_path)
    assert sorted((each["location"]["line"], each["rule"]) for each in findings_of(report)) == marked


def test_what_only_looks_alike_is_clean(tmp_path):
    code, report = run(SCRIPTS / "divided_data.py", cwd=tmp_path)
    assert (code, findings_of(report)) == (0, [])


REDUCED_BY_HAND = """
import torch, torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
scale = torch.nn.Parameter(torch.ones(()))
optimizer = torch.optim.SGD([*model.parameters(), scale], lr=0.1)
for _ in range(3):
    (model(torch.randn(2, 2)) * scale).sum().backward()
    dist.all_reduce(scale.grad)
    optimizer.step()
    optimizer.zero_grad()
"""


def test_a_parameter_outside_the_model_may_be_reduced_by_hand(tmp_path):
    (tmp_path / "train.py").write_text(REDUCED_BY_HAND)
    code, report = run("train.py", cwd=tmp_path)
    assert code == 0, report["findings"]


OUTSIDE_THE_OPTIMIZER = """
import torch, torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
scale = torch.nn.Parameter(torch.ones(()))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    (model(torch.randn(2, 2)) * scale).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    with torch.no_grad():
        {update}
    scale.grad = None
"""


@pytest.mark.parametrize(
    ("update", "rules"),
    [
        ("scale -= 0.1 * scale.grad", ["unsynced-parameter"]),
        ("dist.all_reduce(scale.grad); scale -= 0.1 * scale.grad", []),
        ("scale.lerp_(model.module.bias[0], 0.1)", []),
    ],
)
def test_a_parameter_that_is_updated_by_hand_needs_its_gradient_reduced(update, rules, tmp_path):
    (tmp_path / "train.py").write_text(OUTSIDE_THE_OPTIMIZER.format(update=update))
    _, report = run("train.py", cwd=tmp_path)
    assert [each["rule"] for each in findings_of(report)] == rules


def test_the_fix_adds_a_sampler_and_its_set_epoch(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(examples_of("duplicated-samples")[0])
    code, _ = run("--fix", "--unsafe-fixes", script.name, cwd=tmp_path)
    assert code == 0
    for text in (
        "import DataLoader, DistributedSampler\n",
        "DataLoader(data, batch_size=8, sampler=DistributedSampler(data))\n",
        "for epoch in range(2):\n    loader.sampler.set_epoch(epoch)\n",
    ):
        assert text in script.read_text()


@pytest.mark.parametrize(
    ("rule", "field"),
    [
        ("duplicated-samples", "same_batches"),
        pytest.param("repeated-shuffle", "repeated_batches", marks=pytest.mark.slow),
    ],
)
def test_real_ranks_get_such_batches(rule, field, tmp_path):
    (tmp_path / "train.py").write_text(examples_of(rule)[0])
    done = ddplint("verify", "--output-format=json", "--steps=40", "run", "train.py", cwd=tmp_path)
    seen = json.loads(done.stdout)["targets"][0]["observed"]["default"]
    assert [name for name in ("same_batches", "repeated_batches") if seen[name]] == [field]
    assert seen["notes"][0]["message"].startswith(f"{rule} is confirmed")


@pytest.mark.parametrize(
    ("rate", "end"),
    [
        (lambda step: min(step / 10, max(1 - (step - 10) / 990, 0)), 1000),
        (lambda step: 1 - step / 77, 77),
        (lambda step: abs(step % 600 - 300) / 300, 300),
        (lambda step: min(max((5000 - step) / 100, 0.1), 1), 4990),
        (lambda step: 0.1 ** (step // 30), 0),
        (lambda step: (step + 1) ** -0.5, 0),
        (lambda step: min(step / 100, 1), 0),
    ],
)
def test_a_schedule_ends_where_it_stops_falling(rate, end):
    assert end_of_decay(rate) == end
