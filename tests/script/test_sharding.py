"""FSDP, DeepSpeed and reductions written by hand. The DeepSpeed tests are skipped where it is absent."""

import importlib.util
import json
import shlex

import pytest

from check.running import check, ddplint, shown_lines, write_jobs
from script.running import SCRIPTS, run

SHARDED, HYBRID = SCRIPTS / "sharded.py", SCRIPTS / "hybrid_mesh.py"
STALL, MIXED, RAISES = "stall", "mixed_parameters", "rejected_call"
STRATEGIES = ("fsdp1", "fsdp2", "zero1", "zero2", "zero3")
TABLE = {  # As in docs/sharding.md.
    "": ("ok", "ok", "ok", "ok", "ok"),
    "skipped_parameter": ("ok", STALL, STALL, STALL, STALL),
    "other_parameter": ("ok", MIXED, MIXED, MIXED, MIXED),
    "skipped_unit": (STALL, STALL, STALL, STALL, STALL),
    "other_unit": (MIXED, MIXED, MIXED, MIXED, MIXED),
    "two_checkpoints": ("ok", "unreduced-gradient", "ok", RAISES, RAISES),
    "past_the_root": (RAISES, RAISES, "ok", "ok", "ok"),
}
JOB = f"""
import sys, torch
sys.path.insert(0, {str(SCRIPTS)!r})
from sharded import Model, loss_of
def job():
    model = Model(8, FAULT)
    return model, lambda wrapper: loss_of(wrapper, model, torch.randn(6, 4))
"""


def need(strategy):
    if strategy.startswith("zero") and not importlib.util.find_spec("deepspeed"):
        pytest.skip("DeepSpeed is not installed")


def write_faults(folder, faults):
    return write_jobs(folder, {f"job_{fault}": f"FAULT = {fault!r}" for fault in faults}, JOB)


def kind(failure):
    return STALL if failure in ("hang", "collective_mismatch") else failure


def observe(*arguments):
    """What `verify` says, and what the real ranks did."""
    done = ddplint("verify", "--output-format=json", *arguments)
    seen = json.loads(done.stdout)["targets"][0]["observed"]["default"]
    return seen["status"], kind(seen["outcome"])


def shows(report, fault):
    return any(line.endswith(f"# {fault}") for line in shown_lines(report["findings"][0]))


@pytest.mark.parametrize("strategy", [pytest.param("fsdp1", marks=pytest.mark.slow), *STRATEGIES[1:]])
def test_each_cell_of_the_table_is_predicted(strategy, tmp_path):
    need(strategy)
    reports = check(write_faults(tmp_path, TABLE), "--strategy", strategy)
    for (fault, row), report in zip(TABLE.items(), reports.values(), strict=True):
        assert "error" not in report, (fault, report["error"])
        verdict, rules = report["verdicts"]["default"], [each["rule"] for each in report["findings"]]
        found = [*map(kind, verdict["failures"]), *rules, verdict["result"]][0]
        assert (fault, report["strategy"], found) == (fault, strategy, row[STRATEGIES.index(strategy)])
        if found in (STALL, MIXED):
            assert shows(report, fault), fault
            assert "find_unused" not in report["findings"][0]["help"]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_real_ranks_confirm_each_cell(strategy, tmp_path):
    need(strategy)
    jobs = write_faults(tmp_path, TABLE)
    done = ddplint("verify", "--output-format=json", "--steps=3", "--strategy", strategy, *jobs)
    statuses = [target["observed"]["default"]["status"] for target in json.loads(done.stdout)["targets"]]
    assert statuses == ["confirmed"] * len(TABLE)


def test_real_ranks_mix_up_two_units(tmp_path):
    assert observe("--strategy=fsdp2", *write_faults(tmp_path, ["other_unit"])) == ("confirmed", MIXED)


@pytest.mark.parametrize(
    ("strategy", "fault", "rule"),
    [
        ("fsdp1", "local_clip", "shard-used-as-whole"),
        ("fsdp2", "late_optimizer", "shard-used-as-whole"),
        pytest.param("fsdp2", "lone_preview", "divergent-collective", marks=pytest.mark.slow),
        ("fsdp2", "lone_skip", "skipped-update"),
        ("by_hand", "other_unit", "rank-dependent-parameter"),
        ("zero2", "other_parameter", "rank-dependent-parameter"),
        ("zero2", "lone_decay", "divergent-update"),
    ],
)
def test_a_script_with_hollow_weights_has_its_one_fault(strategy, fault, rule, tmp_path):
    need(strategy)
    code, report = run(SHARDED, strategy, "--width=512", f"--fault={fault}", cwd=tmp_path)
    assert (code, report["strategy"]) == (1, strategy)
    assert {finding["rule"] for finding in report["findings"]} == {rule}
    assert shows(report, fault)


@pytest.mark.parametrize(
    ("launch", "copies", "fault", "rules"),
    [
        ("2x1", 1, "lone_schedule", ["divergent-update"]),
        pytest.param("2x1", 1, "lone_save", ["divergent-collective"], marks=pytest.mark.slow),
        pytest.param("2x2", 2, "noise", ["divergent-write"], marks=pytest.mark.slow),
        ("2x2", 2, "own_number", ["divergent-write"]),
        pytest.param("2x8", 2, "own_data", ["divergent-write"], marks=pytest.mark.slow),
        ("2x8", 2, "lone_write", ["divergent-write"]),
        ("2x8", 2, "none", []),
    ],
)
def test_shards_must_all_be_treated_alike(launch, copies, fault, rules, tmp_path):
    nodes, ranks = launch.split("x")
    code, report = run("--nnodes", nodes, "--nproc-per-node", ranks, HYBRID, copies, fault, cwd=tmp_path)
    assert (code, [finding["rule"] for finding in report["findings"]]) == (len(rules), rules)
    assert not rules or shows(report, fault)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("copies", "fault", "outcome"),
    [(1, "lone_schedule", "parted_replicas"), (2, "lone_write", "parted_replicas"), (2, "none", "ok")],
)
def test_real_ranks_treat_their_shards_as_predicted(copies, fault, outcome):
    assert observe("run", f"--nproc-per-node={2 * copies}", HYBRID, str(copies), fault) == (
        "confirmed",
        outcome,
    )


BY_HAND = """
import sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Linear(8, int(sys.argv[2]))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(1 + dist.get_rank())
for _ in range(3):
    optimizer.zero_grad(set_to_none=False)
    for _ in range(2):
        model(torch.randn(4, 8)).square().mean().backward()
        gradients = [each.grad for each in model.parameters()]
        flat = torch.cat([each.flatten() for each in gradients])
        dist.all_reduce(flat)
        for gradient, part in zip(gradients, flat.split([each.numel() for each in gradients])):
            gradient.copy_(part.view_as(gradient))
        if sys.argv[1] == "averaged":
            torch._foreach_div_(gradients, dist.get_world_size())
        if sys.argv[1] == "updated":
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("between", "width", "rules"),
    [("nothing", 1 << 18, ["resummed-gradient"]), ("averaged", 1 << 18, []), ("updated", 2, [])],
)
def test_a_sum_is_followed_through_a_flat_buffer(between, width, rules, tmp_path):
    (tmp_path / "train.py").write_text(BY_HAND)
    code, report = run("train.py", between, width, cwd=tmp_path)
    assert (code, [finding["rule"] for finding in report["findings"]]) == (len(rules), rules)


def test_a_unit_that_one_rank_skips_is_merged_into_its_parent(tmp_path):
    job = tmp_path / "job.py"
    job.write_text(
        """
import torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
class Captioner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.text = torch.nn.Linear(6, 4), torch.nn.Linear(4, 4)
    def forward(self, words, image):
        return self.text(words if image is None else words + self.vision(image))
def job():
    model = Captioner()
    fully_shard(model.vision)
    fully_shard(model)
    return model, lambda model: model(torch.ones(4), torch.ones(6) if dist.get_rank() else None).sum()
"""
    )
    assert ddplint("check", "--fix", "--unsafe-fixes", job).returncode == 0
    assert "fully_shard(model.vision)" not in job.read_text()
    assert "model.set_reduce_scatter_unused_params(True)" in job.read_text()


@pytest.mark.slow
def test_a_batch_without_an_image_hangs_and_runs_with_the_fix():
    target = "run", SCRIPTS / "vision_language.py"
    assert observe(*target) == ("confirmed", STALL)
    assert observe("--with-fix=merge-unit", *target) == ("confirmed", "ok")


ACCELERATE = shlex.split(
    "-- accelerate launch --num_processes 2 --use_fsdp --fsdp_version 2 "
    "--fsdp_auto_wrap_policy TRANSFORMER_BASED_WRAP --fsdp_transformer_layer_cls_to_wrap Block "
    "--fsdp_reshard_after_forward true"
)


@pytest.mark.parametrize(
    ("framework", "strategy"),
    [
        ("accelerate", "fsdp2"),
        pytest.param("trainer_fsdp", "fsdp", marks=pytest.mark.slow),
        pytest.param("trainer_zero", "zero2", marks=pytest.mark.slow),
        pytest.param("lightning", "fsdp1", marks=pytest.mark.slow),
        pytest.param("fabric", "fsdp1", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    "flags", [["--skip"], pytest.param([], marks=pytest.mark.slow)], ids=["skip", "none"]
)
def test_a_framework_may_do_the_sharding(framework, strategy, flags, tmp_path):
    need(strategy)
    launcher = ACCELERATE if framework == "accelerate" else []
    code, report = run(*launcher, SCRIPTS / "sharded_by_framework.py", framework, *flags, cwd=tmp_path)
    assert code == len(flags), report.get("error") or report["findings"] or report["verdicts"]["default"]
    assert report["strategy"].startswith(strategy)
    assert not flags or shows(report, "skip")


PRETRAINED = """
import sys, torch, torch.distributed as dist
from transformers import LlamaForCausalLM

dist.init_process_group("nccl")
model = LlamaForCausalLM.from_pretrained(".", distributed_config={sys.argv[1]: 2})
tokens = torch.ones(1, 4, dtype=torch.long, device="cuda")
model.train()(tokens, labels=tokens).loss.backward()
"""


@pytest.mark.slow
def test_from_pretrained_may_shard_a_model_but_not_split_it(tmp_path):
    config = {"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "train.py").write_text(PRETRAINED)
    code, report = run("train.py", "fsdp_size", cwd=tmp_path)
    assert (code, report.get("strategy")) == (0, "fsdp2"), report
    assert "tensor parallelism" in run("train.py", "tp_size", cwd=tmp_path)[1]["error"]
