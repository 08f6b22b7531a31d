"""Files that are no archive, and the cache of the compiled reader."""

import os
import pickle
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

SAMPLE = Path(__file__).parents[2] / "fixtures" / "torchscript" / "ir" / "layerdrop.json"


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.filterwarnings("ignore")
def test_other_files_are_named_and_never_unpickled(check, save, tmp_path):
    model, trap = nn.Linear(2, 2), Trap(tmp_path / "sprung")
    whole = save(model).read_bytes()
    writers = {
        "state dict": lambda path: torch.save({"weight": model.weight, "trap": trap}, path),
        "module pickled": lambda path: torch.save(model, path),
        "a pickle": lambda path: path.write_bytes(pickle.dumps(trap)),
        "safetensors": lambda path: save_file(model.state_dict(), path),
        "torch.export": lambda path: torch.export.save(torch.export.export(model, (torch.zeros(2),)), path),
        "ONNX": lambda path: path.write_bytes(b"\x08\x08\x12\x07pytorch"),
        "cut short": lambda path: path.write_bytes(whole[: len(whole) // 2]),
        "empty": Path.touch,
    }
    paths = [tmp_path / f"{index}.pt" for index in range(len(writers))]
    for path, write in zip(paths, writers.values(), strict=True):
        write(path)

    reports, done = check(*paths, tmp_path / "model.pt")
    for kind, report in zip(writers, reports, strict=False):
        assert "not a TorchScript archive" in report["error"]
        assert kind in report["error"]
    assert reports[-1]["verdicts"]["default"]["result"] == "ok"
    assert done.returncode == 2
    assert not (tmp_path / "sprung").exists()


def test_an_archive_from_a_newer_torch(check, save, tmp_path):
    def edited(name, suffix, edit):
        with zipfile.ZipFile(archive) as old, zipfile.ZipFile(tmp_path / name, "w") as new:
            for record in old.namelist():
                new.writestr(record, edit(old.read(record)) if record.endswith(suffix) else old.read(record))
        return tmp_path / name

    archive = save(nn.Linear(2, 2))
    (version, operator), done = check(
        edited("version.pt", "/version", lambda _: b"99\n"),
        edited("operator.pt", ".py", lambda code: code.replace(b"torch.linear(", b"torch.not_yet(")),
    )
    assert "version 99" in version["error"]
    assert "too old" in version["error"]
    assert "aten::not_yet" in operator["error"]
    assert "a newer torch" in operator["error"]
    assert done.returncode == 2


@pytest.fixture
def stand_ins(tmp_path):
    """A torch and a compiler that only log their use. The reader that comes out copies a sample."""
    package = tmp_path / "packages" / "torch"
    (package / "lib").mkdir(parents=True)
    for name in ("version.py", "lib/libtorch_cpu.so", "lib/libc10.so"):
        (package / name).touch()
    (package / "__init__.py").write_text(
        f"open({str(tmp_path / 'log')!r}, 'a').write('import\\n')\ncompiled_with_cxx11_abi = lambda: True\n"
    )
    (tmp_path / "compiler.py").write_text(
        "import os, sys\n"
        f"open({str(tmp_path / 'log')!r}, 'a').write('compile\\n')\n"
        "reader = sys.argv[sys.argv.index('-o') + 1]\n"
        f"open(reader, 'w').write('#!/bin/sh\\ncp \"{SAMPLE}\" \"$2\"\\n')\n"
        "os.chmod(reader, 0o755)\n"
    )
    return {
        "PYTHONPATH": str(package.parent),
        "CXX": f"{sys.executable} {tmp_path / 'compiler.py'}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }


def test_the_reader_is_compiled_once_for_each_torch(check, save, stand_ins, tmp_path):
    archive = save(nn.Linear(2, 2))

    def run():
        (report,), done = check(archive, **stand_ins)
        assert "verdicts" in report
        return (tmp_path / "log").read_text().split(), "compiling" in done.stderr

    assert run() == (["import", "compile"], True)
    assert run() == (["import", "compile"], False)
    (tmp_path / "packages" / "torch" / "lib" / "libtorch_cpu.so").write_text("rebuilt")
    assert run() == (["import", "compile"] * 2, True)


@pytest.mark.parametrize(
    ("compiler", "message"), [("false", "cannot compile"), ("no-such-cxx", "install g++")]
)
def test_a_failed_compilation_is_not_cached(check, save, stand_ins, compiler, message):
    archive = save(nn.Linear(2, 2))
    (report,), _ = check(archive, **{**stand_ins, "CXX": compiler})
    assert message in report["error"]
    (report,), _ = check(archive, **stand_ins)
    assert "verdicts" in report
