"""Model folders: a configuration and a made-up tokenizer. ddplint needs no weights."""

from pathlib import Path
from string import ascii_lowercase

from survey.projects.data.writing import word_pieces, write, write_json

_END = "<|endoftext|>"
_LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 49152}
_LLAMA |= {"max_position_embeddings": 8192, "tie_word_embeddings": True, "torch_dtype": "bfloat16"}
_LLAMA |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 49151)
_VAE = {"_class_name": "AutoencoderKL", "block_out_channels": [128, 256, 512, 512], "layers_per_block": 2}
_VAE |= {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
_VAE |= {"latent_channels": 4, "sample_size": 256}


def smol(folder: Path) -> None:
    """Has the sizes of SmolLM2-135M."""
    write_json(folder / "config.json", _LLAMA | _sizes(576, 1536, 30, 9) | {"num_key_value_heads": 3})
    _byte_tokenizer(folder, 49152, 8192)


def tiny(folder: Path) -> None:
    write_json(folder / "config.json", _LLAMA | _sizes(32, 64, 2, 2))
    _byte_tokenizer(folder, 49152, 8192)


def gpt2(folder: Path) -> None:
    write_json(folder / "config.json", {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]})
    _byte_tokenizer(folder, 50257, 1024)


def bert(folder: Path) -> None:
    write_json(folder / "config.json", {"model_type": "bert", "architectures": ["BertForMaskedLM"]})
    pieces = [start + piece for start in ("", "##") for piece in [*ascii_lowercase, *word_pieces(676)]]
    write(folder / "vocab.txt", "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]))
    write_json(folder / "tokenizer_config.json", {"model_max_length": 512})


def vae(folder: Path) -> None:
    write_json(folder / "stabilityai/sd-vae-ft-ema/config.json", _VAE)  # DiT has this name built in.


def stable_diffusion(folder: Path) -> None:
    write_json(folder / "vae/config.json", _VAE)
    unet = {"_class_name": "UNet2DConditionModel", "sample_size": 64, "cross_attention_dim": 768}
    write_json(folder / "unet/config.json", unet)
    encoder = {"model_type": "clip_text_model", "architectures": ["CLIPTextModel"]}
    write_json(folder / "text_encoder/config.json", encoder | _sizes(768, 3072, 12, 12))
    scheduler = {"_class_name": "PNDMScheduler", "skip_prk_steps": True, "steps_offset": 1}
    betas = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
    write_json(folder / "scheduler/scheduler_config.json", scheduler | betas)
    letters = [letter + end for end in ("", "</w>") for letter in ascii_lowercase]
    _tokenizer(folder / "tokenizer", "CLIPTokenizer", [*letters, "<|startoftext|>", _END], [], 77)
    index = {
        "_class_name": "StableDiffusionPipeline",
        "scheduler": ["diffusers", "PNDMScheduler"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
        "safety_checker": [None, None],
        "feature_extractor": [None, None],
        "requires_safety_checker": False,
    }
    write_json(folder / "model_index.json", index)


def _sizes(width: int, inner_width: int, layers: int, heads: int) -> dict[str, int]:
    widths = {"hidden_size": width, "intermediate_size": inner_width}
    return widths | {"num_hidden_layers": layers, "num_attention_heads": heads}


def _byte_tokenizer(folder: Path, size: int, length: int) -> None:
    # The characters that stand for the 256 bytes in a byte-level vocabulary.
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    pieces = word_pieces(size - 257)
    _tokenizer(folder, "GPT2Tokenizer", [*alphabet, *pieces, _END], pieces, length)


def _tokenizer(folder: Path, kind: str, vocabulary: list[str], merged: list[str], length: int) -> None:
    write_json(folder / "vocab.json", {token: n for n, token in enumerate(vocabulary)})
    write(folder / "merges.txt", "#version: 0.2\n" + "".join(f"{each[:-1]} {each[-1]}\n" for each in merged))
    settings = {"tokenizer_class": kind, "model_max_length": length, "pad_token": _END}
    write_json(folder / "tokenizer_config.json", settings)
