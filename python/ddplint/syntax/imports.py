"""A project's source files, and the names that each one imports."""

from __future__ import annotations

import ast
import os
import re
from pathlib import Path
from typing import Any

MAX_ENTRIES = 1_000_000
"""A folder with more files than this, such as a home folder, is given up on."""

_INSTALLED = {"site-packages", "dist-packages", "node_modules", "__pycache__"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_IMPORTERS = {"import_module", "__import__", "run_path", "run_module", "spec_from_file_location"}


def list_sources(root: str) -> dict[str, Any]:
    """`complete` is false if a part of `root` was left out, so that a source may be missing."""
    files: list[dict[str, Any]] = []
    errors: list[OSError] = []
    entries = 0
    for folder, subfolders, names in os.walk(root, onerror=errors.append):
        entries += len(subfolders) + len(names)
        if entries > MAX_ENTRIES:
            return {"complete": False, "files": []}
        if folder != root and _ENVIRONMENT_MARKS.intersection(subfolders + names):
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name not in _INSTALLED)
        for path in (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".ipynb"))):
            try:
                if path.is_file():
                    files.append(_describe(path))
            except OSError as error:
                errors.append(error)
    return {"complete": not errors, "files": files}


def _describe(path: Path) -> dict[str, Any]:
    packages = []
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        packages.append(folder.name)
    words, computed = _imports(path)
    return {
        "path": list(os.fsencode(path.resolve())),  # A path need not be valid Unicode.
        "module": _words(path.parent.name if path.stem == "__init__" else path.stem),
        "packages": _words(" ".join(packages)),
        "imports": words,
        "computes_imports": computed,
    }


def _imports(path: Path) -> tuple[list[str], bool]:
    """The words in a file's imports, and whether it also imports a name that it computes."""
    text = path.read_bytes()
    try:
        tree = ast.parse(text) if path.suffix == ".py" else None
    except (SyntaxError, ValueError, RecursionError):
        tree = None
    if tree is None:  # Without a tree, any line that says `import` may be one.
        lines = text.decode(errors="replace").splitlines()
        return _words(" ".join(line for line in lines if "import" in line)), False
    names, computed = [], False
    for node in ast.walk(tree):
        match node:
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                names.append(name)
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)) if called in _IMPORTERS:
                literals = [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
                names += literals
                computed |= not literals or len(literals) < len(node.args)
    return _words(" ".join(names)), computed


def _words(text: str) -> list[str]:
    return sorted(set(re.findall(r"\w+", text)))
