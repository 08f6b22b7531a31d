"""Tells the ddplint command what it needs to build and run the archive reader.

    torch_build.py identity OUTPUT             which torch this is, without importing it
    torch_build.py flags OUTPUT                the compiler's arguments
    torch_build.py operators OUTPUT NAMESPACE  the schemas of a package's custom operators

Each writes one item a line. The command carries a copy of this file, so it stands alone.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path


def torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(f"torch is not installed for {sys.executable}")
    return Path(spec.origin).parent


def identity() -> list[str]:
    folder = torch_folder()
    lines = [str(folder), *(folder / "version.py").read_text().splitlines()]
    for name in ("libtorch_cpu.so", "libc10.so"):
        library = (folder / "lib" / name).resolve()
        if not library.exists():
            sys.exit(f"this torch has no {library}")
        lines.append(f"{library} {library.stat().st_size} {library.stat().st_mtime_ns}")
    return lines


def flags() -> list[str]:
    import torch

    folder = torch_folder()
    return [
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{folder}/include",
        f"-I{folder}/include/torch/csrc/api/include",
        f"-L{folder}/lib",
        # Unlike the newer tag, this kind of search path comes before LD_LIBRARY_PATH.
        *("-Xlinker", "--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker", f"{folder}/lib"),
        *("-ltorch_cpu", "-lc10", "-ldl"),
    ]


def extends_torch(package: str) -> bool:
    """An archive chooses the namespace, so it must not get to import whatever it likes."""
    return any(
        re.match(r"torch\b(?![-.])", requirement)
        for distribution in importlib.metadata.packages_distributions().get(package, [])
        for requirement in importlib.metadata.requires(distribution) or []
    )


def operators(namespace: str) -> list[str]:
    import torch

    package = "torchvision" if namespace == "image" else namespace
    if extends_torch(package):
        built_in = set(map(str, torch._C._jit_get_all_schemas()))
        importlib.import_module(package)
        added = set(map(str, torch._C._jit_get_all_schemas())) - built_in
        return sorted(schema for schema in added if schema.startswith(f"{namespace}::"))
    return []


if __name__ == "__main__":
    question, output, *rest = sys.argv[1:]
    answer = operators(rest[0]) if question == "operators" else flags() if question == "flags" else identity()
    Path(output).write_text("".join(f"{line}\n" for line in answer))
