import json
import re

import pytest

from check.running import results, source_line
from script.running import SCRIPTS, contents, run

LLAMA = {"model_type": "llama", "hidden_size": 512, "num_hidden_layers": 1, "num_attention_heads": 4}


def test_accelerate_launch_with_two_wrappers(tmp_path):
    code, report = run("--", "accelerate", "launch", SCRIPTS / "with_accelerate.py", cwd=tmp_path)
    finding = report["findings"][0]
    assert (code, results(report)[:2]) == (1, ["fails", "ok"])
    assert "self.spare" in source_line(finding["location"])
    assert "DistributedDataParallelKwargs(find_unused_parameters=True)" in finding["help"]


def test_trainer_turns_on_the_search_that_reentrant_checkpoints_break(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    before = contents(tmp_path)
    code, report = run(SCRIPTS / "with_trainer.py", ".", "--reentrant", cwd=tmp_path)
    assert (code, report["setting"], results(report)[:2]) == (1, "find_unused_parameters", ["ok", "fails"])
    notes = " ".join(caveat["message"] for caveat in report["caveats"])
    assert "flash-attention was replaced" in notes and "bitsandbytes' layers were replaced" in notes
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_lightning_diverges_in_the_epoch_where_the_backbone_thaws(tmp_path):
    code, report = run(SCRIPTS / "with_lightning.py", cwd=tmp_path)
    verdict = report["verdicts"]["default"]
    assert (code, verdict["failures"], verdict["epoch"]) == (1, ["silent_divergence"], 10)
    assert report["findings"][0]["parameters"] == ["backbone.0.weight", "backbone.0.bias"]


def test_lightning_with_manual_optimization_needs_the_search(tmp_path):
    code, report = run(SCRIPTS / "with_manual_optimization.py", cwd=tmp_path)
    assert (code, results(report)) == (1, ["fails", "ok", "fails"])
    assert report["verdicts"]["default"]["failures"] == ["unfinished_reduction"]
    assert "ddp_find_unused_parameters_true" in report["findings"][0]["help"]


GENERATES = """
import torch, torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel

dist.init_process_group("gloo")
net = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1))
model = torch.nn.parallel.DistributedDataParallel(net)
tokens = torch.ones(1, 2, dtype=torch.long)
model(tokens, labels=tokens).loss.backward()
print(f"tokens: {net.generate(tokens, max_new_tokens=1000 + dist.get_rank()).shape[1]}")
"""


def test_a_long_generation_is_cut_short_and_ranks_that_differ_still_do(tmp_path):
    (tmp_path / "train.py").write_text(GENERATES)
    code, _ = run("--script-log", "log", "train.py", cwd=tmp_path)
    lengths = re.findall(r"tokens: (\d+)", (tmp_path / "log").read_text())
    assert code == 0
    assert sorted(map(int, lengths)) == [7, 10]
