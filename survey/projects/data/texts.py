"""Data sets of random words and tokens."""

import pickle
import random
import struct
from pathlib import Path

from survey.projects.data.writing import word_pieces, words, write, write_json


def documents(folder: Path) -> None:
    write_json(folder / "train.jsonl", *({"text": words(random.randint(20, 80))} for _ in range(2048)))


def preferences(folder: Path) -> None:
    rows = ({"prompt": words(8), "chosen": " " + words(12), "rejected": " " + words(11)} for _ in range(256))
    write_json(folder / "train.jsonl", *rows)


def prompts(folder: Path) -> None:
    write_json(folder / "train.jsonl", *({"prompt": words(8)} for _ in range(64)))


def instructions(folder: Path) -> None:
    rows = [{"instruction": words(8), "input": "", "output": words(20)} for _ in range(256)]
    write_json(folder / "rows.json", rows)
    write_json(folder / "dataset_info.json", {"made": {"file_name": "rows.json"}})


def prose(folder: Path) -> None:
    write(folder / "train.txt", "".join(words(50) + "\n" for _ in range(1200)))


def tokens(folder: Path) -> None:
    for split in ("train", "val"):
        write(folder / f"{split}.bin", struct.pack("<400000H", *random.choices(range(50257), k=400_000)))


def nanochat(folder: Path) -> None:
    import pyarrow.parquet  # type: ignore[import-not-found]
    import tiktoken  # type: ignore[import-not-found]
    import torch

    (shards := folder / "base_data_climbmix").mkdir(parents=True)
    for shard in range(3):
        table = pyarrow.table({"text": [words(random.randint(20, 80)) for _ in range(4096)]})
        pyarrow.parquet.write_table(table, shards / f"shard_{shard:05}.parquet", row_group_size=256)
    roles = ("user", "assistant", "python", "output")
    marks = ["<|bos|>", *(f"<|{role}_{edge}|>" for role in roles for edge in ("start", "end"))]
    pieces = [bytes([byte]) for byte in range(256)] + [*map(str.encode, word_pieces(3840 - len(marks)))]
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    special = {mark: rank for rank, mark in enumerate(marks, len(pieces))}
    encoding = tiktoken.Encoding("made", pat_str=r"\s|\S+", mergeable_ranks=ranks, special_tokens=special)
    write(folder / "tokenizer/tokenizer.pkl", pickle.dumps(encoding))
    lengths = torch.tensor([*map(len, pieces), *[0] * len(marks)], dtype=torch.int32)
    torch.save(lengths, folder / "tokenizer/token_bytes.pt")
