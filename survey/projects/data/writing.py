"""What the generators share: random words, a vocabulary, and the writing of files."""

import itertools
import json
import random
from pathlib import Path
from string import ascii_lowercase

_SPELLING = random.Random(0)
_WORDS = ["".join(_SPELLING.choices(ascii_lowercase, k=_SPELLING.randint(2, 8))) for _ in range(3000)]


def words(count: int) -> str:
    return " ".join(random.choices(_WORDS, k=count))


def word_pieces(count: int) -> list[str]:
    """`aa`, `ab` and so on: each is a letter or an earlier piece, and one more letter."""
    pieces = ("".join(each) for size in (2, 3, 4) for each in itertools.product(ascii_lowercase, repeat=size))
    return list(itertools.islice(pieces, count))


def write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, *rows: object) -> None:
    write(path, "".join(json.dumps(row) + "\n" for row in rows))
