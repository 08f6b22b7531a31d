"""The difference between two versions of a file, as `git apply` takes it."""

from __future__ import annotations

import difflib
import io


def unified_diff(name: bytes, old: bytes, new: bytes) -> bytes:
    before, after = (io.BytesIO(text).readlines() for text in (old, new))  # Git ends a line at \n only.
    name += b"\t" if b" " in name else b""
    lines = difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + name, b"b/" + name)
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
