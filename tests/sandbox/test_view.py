"""A program sees the same files in the sandbox as without it, and changes none."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from sandbox.inside import output_of, state_of, view_alone

RANDOM_CHANGES = """
import os, pathlib, random, shutil, sys

root, rng = sys.argv[1], random.Random(int(sys.argv[2]))
files = ["a/x", "a/b/y", "a/b/new", "c/z", "to_a/x", "to_a/b/y", "to_z", "a//b/./y", "d/x", "d/y"]
files.append(f"../{os.path.basename(root)}/a/x")
folders = ["a", "a/b", "c", "d", "to_a", "a/x"]
changes = [
    lambda path: pathlib.Path(path).write_text(str(rng.random())),
    lambda path: print("more", file=open(path, "a"), flush=True),
    lambda path: open(path, "x").close(),
    os.mkdir,
    os.remove,
    lambda path: os.rename(path, f"{root}/{rng.choice(files)}"),
    lambda path: os.rename(f"{root}/{rng.choice(folders)}", f"{root}/{rng.choice(folders)}"),
    lambda path: os.rename(f"{root}/{rng.choice(folders)}", f"{root}/d"),
    lambda path: os.link(path, f"{root}/{rng.choice(files)}", follow_symlinks=False),
    lambda path: (shutil.rmtree(f"{root}/a/b"), os.symlink("../c", f"{root}/a/b")),
]

def attempt(action, path):
    try:
        return action(f"{root}/{path}")
    except OSError:
        return "failed"

for _ in range(16):
    print(attempt(rng.choice(changes), rng.choice(files)) == "failed")
    print([attempt(lambda path: open(path).read(), name) for name in files])
    print([attempt(lambda path: sorted(os.listdir(path)), name) for name in ("", *folders)])
    print([attempt(os.path.islink, name) for name in ("to_a", "to_z", "a/b", "d")])
"""


def python(source):
    return f"{sys.executable} -I -S -c '{source}'"


WORK = {
    "cp": "cp -a a copy && cp -a c/. a && cp -al a linked && cp -r a/b c",
    "rsync": "rsync -a a/ copy && rsync -a --delete c/ a",
    "tar": "tar czf a.tgz a to_a && mkdir out && tar xf a.tgz -C out && tar xf a.tgz && rm a.tgz",
    "copytree": python('import shutil; shutil.copytree("a", "copy", symlinks=True); shutil.move("c", "a")'),
    "links": "ln a/x hard && echo new >> hard && ln -sfn c to_a && ln a/large best && rm a/large",
    "sqlite": python(
        'import sqlite3; db = sqlite3.connect("c/runs.db"); db.execute("pragma journal_mode=wal");'
        'db.execute("insert into runs values (2)"); db.commit(); print(*db.execute("select * from runs"))'
    )
    + " && rm c/runs.db",
    "times": "mv a old && echo new >> old/b/y && chmod 600 old/x && stat -c '%Y %a' old/x old/large",
    "descriptors": python(
        'import os; file = os.open("a/x", os.O_RDONLY); os.fchmod(file, 0o600); os.utime(file, (5, 5));'
        'os.utime(os.open("c", os.O_RDONLY), (5, 5)); print(os.path.getmtime("a/x"))'
    )
    + " && exec 3< c/z && echo new > /dev/fd/3 && echo new > /proc/self/cwd/a/b/y",
    "new_folder": 'mkdir new && cd new && test "$(/bin/pwd)" = "$OLDPWD/new" && echo new > ../c/z && cd ..',
    "new_program": "mkdir bin && cp /bin/echo bin/say && PATH=$PWD/bin:$PATH env say it && rm bin/say",
    "new_library": "echo 'int seven() { return 7; }' > s.c && cc -shared s.c -o s.so && "
    + python('import ctypes; print(ctypes.CDLL("./s.so").seven())')
    + " && rm s.so",
    "new_module": python(
        'import importlib.util, sys; sys.dont_write_bytecode = True; sys.path.append("c");'
        'importlib.util.find_spec("made"); open("c/made.py", "w").write("print(1)"); import made'
    ),
    "own_variables": python(
        'import os, subprocess; os.environ.clear(); subprocess.run(["/bin/sh", "-c", ">one"], env={});'
        'os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", ">two"], {}), 0); os.system(">three")'
    )
    + " && env -i sh -c '>four' && (unset LD_PRELOAD; touch five)",
}
SHOW = "find . -printf '%p %y %m %l\\n' | sort && find . -type f | sort | xargs cksum"


@pytest.fixture
def twins(tmp_path):
    kept, changed = tmp_path / "kept", tmp_path / "changed"
    for name, text in {"a/x": "x", "a/b/y": "y", "c/z": "z", "a/large": "." * (2 << 20)}.items():
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        (kept / name).write_text(text)
        os.utime(kept / name, (1000, 1000))
    (kept / "to_a").symlink_to("a")
    (kept / "to_z").symlink_to("c/z")
    with contextlib.closing(sqlite3.connect(kept / "c/runs.db")) as database:
        database.executescript("create table runs (number); insert into runs values (1)")
    shutil.copytree(kept, changed, symlinks=True)
    before = state_of(kept)
    yield kept, changed
    assert state_of(kept) == before


@pytest.mark.parametrize("seed", range(30))
def test_random_changes_read_back_as_real_ones_do(seed, twins, tmp_path):
    def seen(folder, environment):
        command = [sys.executable, "-I", "-S", "-c", RANDOM_CHANGES, folder, str(seed)]
        return subprocess.check_output(command, env=environment, text=True)

    assert seen(twins[0], view_alone(tmp_path / "sandbox")) == seen(twins[1], os.environ)


@pytest.mark.parametrize("landlock", [True, False], ids=["in_the_command", "in_the_view_alone"])
@pytest.mark.parametrize("name", WORK)
def test_ordinary_work_has_its_usual_result(name, landlock, twins, tmp_path):
    command = ["bash", "-c", f"{WORK[name]} && {SHOW}"]
    if landlock:
        seen = output_of(*command, cwd=twins[0])
    else:
        seen = subprocess.check_output(command, cwd=twins[0], env=view_alone(tmp_path / "sandbox"), text=True)
    assert seen == subprocess.check_output(command, cwd=twins[1], text=True)


def test_moving_and_linking_take_no_room(twins, tmp_path):
    steps = "mv a old && mv old/large c/last && ln c/last best && mv c older && cmp best older/last"
    subprocess.run(["sh", "-c", steps], cwd=twins[0], env=view_alone(tmp_path / "sandbox"), check=True)
    assert sum(path.lstat().st_size for path in (tmp_path / "sandbox").rglob("*")) < 1 << 20


def test_a_snapshot_takes_changes_back_and_is_made_anew_only_after_one(twins, tmp_path):
    program = """
import os
from ddplint.host.sandbox import Snapshot, view
open("early", "w").close()
first = Snapshot()
os.rename("a", "moved")
folders = None
for _ in range(3):
    trial = Snapshot()
    os.remove("early"), os.remove("moved/x"), open("late", "x").close()
    trial.restore()
    folders = folders or os.listdir(view())
    assert os.listdir(view()) == folders
assert sorted(os.listdir()) == ["c", "early", "moved", "to_a", "to_z"] and open("moved/x").read() == "x"
first.restore()
assert sorted(os.listdir()) == ["a", "c", "early", "to_a", "to_z"]
"""
    environment = view_alone(tmp_path / "sandbox")
    assert (
        subprocess.run([sys.executable, "-B", "-c", program], cwd=twins[0], env=environment).returncode == 0
    )
