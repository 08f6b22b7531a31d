"""Every name that ddplint replaces exists in the libraries that are installed."""

import textwrap

from check.running import check, results, write_jobs
from script.running import run

IMPORT_ALL = """
import importlib, importlib.util, torch, torch.distributed as dist
from ddplint.patches import registry

for module in {row.name.partition(":")[0] for row in registry.ROWS}:
    if importlib.util.find_spec(module.partition(".")[0]):
        importlib.import_module(module)
assert not registry.missing(), [row.name for row in registry.missing()]
assert all(row.reason for row in registry.ROWS)
import torch.distributed.optim  # Compiles its optimizers with TorchScript, through replaced names.
dist.init_process_group("gloo")
torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))(torch.ones(2)).sum().backward()
"""
JOB = """
def job():
    model = torch.nn.Linear(2, 2)
    model.spare = torch.nn.Parameter(torch.ones(1))
    return model, lambda ddp: ddp(torch.ones(2)).sum()
"""
BROKEN = {
    "name_gone": """
        from ddplint.patches import registry
        registry.replace("json:no_such_name", None, "a test")
    """,
    "hook_undone": "torch.autograd._engine_run_backward = torch.autograd._engine_run_backward.__wrapped__",
    "no_jit": "del torch.jit.script, torch.jit.trace, torch.jit.load",
}


def test_no_name_is_missing(tmp_path):
    (tmp_path / "train.py").write_text(IMPORT_ALL)
    code, report = run("train.py", cwd=tmp_path)
    assert code == 0, report.get("error")


def test_what_has_gone_is_loud_and_torchscript_is_not_needed(tmp_path):
    sources = {name: f"import torch\n{textwrap.dedent(text)}\n{JOB}" for name, text in BROKEN.items()}
    reports = check(write_jobs(tmp_path, sources))
    assert "json:no_such_name" in reports["name_gone"]["verdicts"]["static_graph"]["limits"][0]["message"]
    assert "a fault in ddplint" in reports["hook_undone"]["error"]
    assert results(reports["no_jit"]) == ["fails", "ok", "ok"]
