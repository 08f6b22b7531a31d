"""Models named by their library."""

import json

import pytest

from check.running import ddplint, results

TARGETS = {
    "base": "hf:dinov2 --task=base --set=num_hidden_layers=1",
    "frozen": "hf:dinov2 --task=base --set=num_hidden_layers=1 --freeze=*.mask_token",
    "checkpointed": "hf:llama --set=num_hidden_layers=1 --gradient-checkpointing",
    "timm": "timm:resnet10t",
    "torchvision": "torchvision:squeezenet1_1",
    "no_model": "timm:resnet5O",
    "no_head": "hf:llama --task=ctc",
    "no_key": "hf:llama --set=num_hiden_layers=1",
    "no_match": "timm:resnet10t --freeze=encoder",
}


@pytest.fixture(scope="module")
def reports():
    done = ddplint("check", "--no-cache", "--output-format", "json", *TARGETS.values())
    return dict(zip(TARGETS, json.loads(done.stdout)["targets"], strict=True))


def test_a_token_that_only_pretraining_uses_is_found(reports):
    assert reports["base"]["findings"][0]["parameters"] == ["embeddings.mask_token"]


@pytest.mark.parametrize("name", ["frozen", "checkpointed", "timm", "torchvision"])
def test_a_sound_model_runs(name, reports):
    assert results(reports[name])[0] == "ok"


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("no_model", "`resnet5"),
        ("no_head", "causal-lm"),
        ("no_key", "`num_hidden_layers`"),
        ("no_match", "layer1"),
    ],
)
def test_a_mistake_gets_what_would_be_right(name, hint, reports):
    assert hint in reports[name]["error"]


def test_options_join_library_targets_only():
    done = ddplint("check", "--freeze", "head", "job.py")
    assert (done.returncode, done.stderr) == (
        2,
        "error: --freeze=head is for hf:, timm: and torchvision: targets\n",
    )
