"""Targets that misbehave, and the forms that a target can take."""

import pytest

from check.running import check, ddplint, results, shown_lines, write_jobs

PRELUDE = """
import os, sys, torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
def step(ddp):
    return ddp(torch.randn(4, 8)).sum()
"""
CLEAN = "def job(): return nn.Linear(8, 2), step\n"
BROKEN = {
    "raises": ("def job(): raise KeyError('no such split')", "KeyError: 'no such split'"),
    "step_raises": ("def job(): return nn.Linear(3, 2), step", "cannot be multiplied"),
    "syntax": ("def job(:", "SyntaxError"),
    "no_function": ("", "has no function `job`"),
    "returns_model": ("def job(): return nn.Linear(8, 2)", "returned Linear"),
    "returns_number": ("def job(): return nn.Linear(8, 2), lambda ddp: 1.5", "`step` returned float"),
    "exits": ("print('giving up'); sys.exit(0)", "giving up"),
    "exits_in_step": ("def job(): return nn.Linear(8, 2), lambda ddp: os._exit(0)", "ended with status 0"),
    "crashes": ("def job(): return nn.Linear(8, 2), lambda ddp: os.abort()", "SIGABRT"),
    "reads_input": ("def job(): input()", "EOFError"),
}
WORKING = {
    "a_patches": "nn.Linear.forward = lambda self, x: x @ self.weight.T\n" + CLEAN,
    "b_clean": CLEAN,
    "prints": "print('{not json'); os.write(2, b'noise')\n" + CLEAN,
    "imports_sibling": "from beside import Model\ndef job(): return Model(8, 2), step",
    "example_inputs": "def job(): return nn.GRU(8, 8), (torch.randn(3, 4, 8),)",
    "uses_cuda": """
        def job():
            return nn.Linear(8, 2).cuda(), lambda ddp: ddp(torch.ones(4, 8, device="cuda:0").to("cuda")).sum()
    """,
    "raises_later": """
        def job():
            batches = [torch.randn(4, 8)] * 2
            return nn.Linear(8, 2), lambda ddp: ddp(batches.pop()).sum()
    """,
    "in_eval_mode": "def job(): return nn.Sequential(nn.Linear(8, 2)).eval(), step",
    "uneven_with_join": """
        def job():
            def epoch(ddp):
                with ddp.join():
                    for _ in range(2 + dist.get_rank()):
                        step(ddp).backward()
            return nn.Linear(8, 2), epoch
    """,
    "sync_batch_norm_on_one_rank": """
        def job():
            def validating(ddp):
                if dist.get_rank() == 0:
                    with torch.no_grad():
                        ddp.module(torch.randn(4, 8))
                return step(ddp)
            return nn.Sequential(nn.Linear(8, 8), nn.SyncBatchNorm(8)), validating
    """,
    "sync_batch_norm": "def job(): return nn.Sequential(nn.Linear(8, 8), nn.SyncBatchNorm(8)), step",
    "second_wrapper": """
        def job():
            critic = DDP(nn.Linear(2, 1))
            return nn.Linear(8, 2), lambda ddp: critic(ddp(torch.randn(4, 8))).sum()
    """,
    "second_wrapper_and_random_branch": """
        def job():
            critic = DDP(nn.Linear(2, 1))
            return nn.Linear(8, 2), lambda m: critic(m(torch.ones(8) * int(torch.rand(()) < 0.5))).sum()
    """,
    "wrap_inside_a_barrier": """
        def job():
            if dist.get_rank():
                dist.barrier()
            model = DDP(nn.Linear(8, 2))
            if not dist.get_rank():
                dist.barrier()
            return model, step
    """,
    "wrapper_on_one_rank": """
        def job():
            model = DDP(nn.Linear(8, 2))
            if dist.get_rank() == 0:
                DDP(nn.Linear(2, 1))
            return model, step
    """,
    "unsynced_wrap_inside_a_barrier": """
        def job():
            if dist.get_rank():
                dist.barrier()
            model = DDP(nn.Linear(8, 2), init_sync=False)
            if not dist.get_rank():
                dist.barrier()
            return model, step
    """,
    "saves": """
        import itertools, pathlib, shutil
        from safetensors.torch import save_file
        def job():
            model, steps = nn.Linear(4096, 4096), itertools.count(1)
            os.chdir(pathlib.Path(__file__).with_name("saved"))
            def saving(ddp):
                if next(steps) % 5000 == 0:
                    for name in ("plain", "new.pt", "staged"):
                        torch.save(model.state_dict(), name)
                    os.replace("staged", "renamed")
                    shutil.copyfile("new.pt", "copied.pth")
                    with open("opened.ckpt", "wb") as file:
                        torch.save(model.state_dict(), file)
                    for name in ("model.safetensors", "new.safetensors"):
                        save_file(model.state_dict(), name)
                    os.remove("older.pt")
                    assert os.path.getsize("new.pt") + os.path.getsize("new.safetensors") < 100_000
                    pathlib.Path("notes.txt").write_text("from the job")
                return ddp(torch.randn(4, 4096)).sum()
            return model, saving
    """,
    "optimizer_before_reduction": """
        def job():
            model = nn.Linear(8, 2)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            def local(ddp):
                step(ddp.module).backward()
                optimizer.step()
                optimizer.zero_grad()
            return model, local
    """,
    "terabyte": """
        def job():
            model = nn.Sequential(*(nn.Linear(250_000, 250_000) for _ in range(4)))
            nn.init.trunc_normal_(torch.empty(1000, 1000), std=0.02, a=-0.04, b=0.04)
            return model, lambda ddp: ddp(torch.randn(1024, 250_000)).square().mean()
    """,
}
HOOKS = "from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks as hooks"
# What is done to a sound wrapper, the result, and a word of the limit or caveat.
FEATURES = {
    "tuned": ("ddp = DDP(ddp.module, bucket_cap_mb=1, gradient_as_bucket_view=True)", "ok", ""),
    "option": ("ddp = DDP(ddp.module, skip_all_reduce_unused_params=True)", "unknown", "skip_all_reduce"),
    "compression": (
        "ddp.register_comm_hook(None, hooks.bf16_compress_wrapper(hooks.allreduce_hook))",
        "ok",
        "",
    ),
    "own_hook": (
        "ddp.register_comm_hook(None, lambda _, bucket: hooks.allreduce_hook(None, bucket))",
        "ok",
        "",
    ),
    "no_reduction": (
        "ddp.register_comm_hook(None, hooks.fp16_compress_wrapper(debugging_hooks.noop_hook))",
        "fails",
        "",
    ),
    "join_throws": ("ddp.join(throw_on_early_termination=True)", "ok", ""),
    "reducer": ("ddp.reducer._reset_state()", "unknown", "_reset_state"),
    "compiled": ("ddp = torch.compile(ddp)", "ok", "nothing was compiled"),
}
CHECKPOINTS = ("plain", "renamed", "copied.pth", "opened.ckpt", "model.safetensors", "older.pt")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("targets")


@pytest.fixture(scope="module")
def reports(folder):
    (folder / "beside.py").write_text("from torch.nn import Linear as Model\n")
    sources = {name: source for name, (source, _) in BROKEN.items()} | WORKING
    for name, (line, _, _) in FEATURES.items():
        sources[name] = f"{HOOKS}\ndef job():\n ddp = DDP(nn.Linear(8, 2))\n {line}\n return ddp, step"
    (folder / "saved").mkdir()
    for name in (*CHECKPOINTS, "notes.txt"):
        (folder / "saved" / name).write_text("real")
    return check([folder / "missing.py", *write_jobs(folder, sources, PRELUDE)])


@pytest.mark.parametrize("name", BROKEN)
def test_broken_job_gets_its_cause(name, reports):
    assert "verdicts" not in reports[name]
    assert BROKEN[name][1] in reports[name]["error"]
    assert "python/ddplint" not in reports[name]["error"]


def test_missing_file(reports):
    assert "no such file" in reports["missing"]["error"]


@pytest.mark.parametrize(
    "name",
    [
        "b_clean",
        "prints",
        "imports_sibling",
        "example_inputs",
        "uses_cuda",
        "uneven_with_join",
        "sync_batch_norm",
        "second_wrapper_and_random_branch",
        "unsynced_wrap_inside_a_barrier",
        "saves",
        "terabyte",
    ],
)
def test_clean_job(name, reports):
    assert results(reports[name]) == ["ok", "ok", "ok"]


def test_a_patch_stays_in_its_own_target(reports):
    assert reports["a_patches"]["findings"][0]["parameters"] == ["bias"]


def test_giving_up_is_not_clean(reports):
    assert results(reports["raises_later"]) == ["unknown"] * 3
    assert "in step 3" in reports["raises_later"]["verdicts"]["default"]["limits"][0]["message"]


def test_eval_mode_is_pointed_out(reports):
    assert "eval mode" in reports["in_eval_mode"]["caveats"][0]["message"]


def test_sync_batch_norm_is_a_collective(reports):
    assert reports["sync_batch_norm_on_one_rank"]["findings"][0]["rule"] == "divergent-collective"


def test_a_wrapper_that_the_job_builds_averages_its_own_parameters(reports):
    assert results(reports["second_wrapper"])[0] == "ok"
    assert not [f for f in reports["second_wrapper"]["findings"] if "default" in f["settings"]]


@pytest.mark.parametrize("name", ["wrap_inside_a_barrier", "wrapper_on_one_rank"])
def test_the_constructor_is_a_collective(name, reports):
    finding = reports[name]["findings"][0]
    assert (results(reports[name])[0], finding["rule"]) == ("fails", "divergent-collective")
    assert "rank 0 waits in DDP's constructor" in [note["message"] for note in finding["notes"]]
    assert any("DDP(" in line for line in shown_lines(finding))


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_of_the_wrapper_is_judged_or_named(name, reports):
    _, result, word = FEATURES[name]
    verdict = reports[name]["verdicts"]["default"]
    said = [note["message"] for note in verdict["limits"] + reports[name]["caveats"]]
    assert verdict["result"] == result
    assert [word in message for message in said] == ([True] if word else [])


def test_a_step_that_saves_changes_no_file_and_takes_no_room(folder, reports):
    assert results(reports["saves"]) == ["ok"] * 3
    files = {path.name: path.read_bytes() for path in (folder / "saved").iterdir()}
    assert files == dict.fromkeys((*CHECKPOINTS, "notes.txt"), b"real")


@pytest.mark.parametrize(("command", "option"), [("check", "--save-graph"), ("run", "--script-log")])
def test_a_forgotten_value_does_not_cost_a_source_file(command, option, tmp_path):
    jobs = write_jobs(tmp_path, {"a": CLEAN, "b": CLEAN})
    done = ddplint(command, option, *jobs)
    assert (done.returncode, jobs[0].read_text()) == (2, CLEAN)
    assert option in done.stderr


def test_an_update_from_local_gradients_diverges(reports):
    assert reports["optimizer_before_reduction"]["verdicts"]["default"]["failures"] == ["silent_divergence"]


def test_named_function_in_a_module_and_picked_loss(folder):
    write_jobs(
        folder,
        {"models": "def other(): return nn.MultiheadAttention(8, 2), (torch.randn(3, 8),) * 3"},
        PRELUDE,
    )
    (finding, *_) = check(["models:other"], "--loss", "1", cwd=folder)["models"]["findings"]
    assert (finding["rule"], finding["parameters"]) == ("unused-output", ["out_proj.weight", "out_proj.bias"])
