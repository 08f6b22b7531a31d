"""Models named by their library."""

import json

import pytest

from check.running import ddplint, results

ONE_LAYER_EACH = "--set=text_config.num_hidden_layers=1 --set=vision_config.num_hidden_layers=1"
TARGETS = {
    "base": "hf:dinov2 --task=base --set=num_hidden_layers=1",
    "frozen": "hf:dinov2 --task=base --set=num_hidden_layers=1 --freeze=*.mask_token",
    "checkpointed": "hf:llama --set=num_hidden_layers=1 --gradient-checkpointing",
    "timm": "timm:resnet10t",
    "torchvision": "torchvision:squeezenet1_1",
    "woven": f"hf:llava {ONE_LAYER_EACH} --set=vision_feature_layer=-1",
    "decoder_alone": "hf:trocr --set=decoder_layers=1",
    "narrow_tower": "hf:qwen2_vl --set=text_config.num_hidden_layers=1 --set=vision_config.depth=1",
    "unknown_medium": "hf:higgs_audio_v2 --set=num_hidden_layers=1",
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


def test_a_tower_gets_images_and_only_what_is_idle_then_is_blamed(reports):
    idle = [each["name"] for each in reports["woven"]["parameters"] if each["gradient"] != "always"]
    assert idle == [f"model.vision_tower.post_layernorm.{name}" for name in ("weight", "bias")]


@pytest.mark.parametrize("name", ["frozen", "checkpointed", "decoder_alone", "timm", "torchvision"])
def test_a_sound_model_runs(name, reports):
    assert results(reports[name])[0] == "ok"


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("no_model", "`resnet5"),
        ("no_head", "causal-lm"),
        ("no_key", "`num_hidden_layers`"),
        ("narrow_tower", "image features are 3584 wide"),
        ("unknown_medium", "cannot make up `audio_input_ids`"),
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
