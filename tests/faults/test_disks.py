"""A full disk and a read-only folder, both real."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from faults.scene import SPARE
from linter.project import COMMAND

FULL = "No space left on device"
WRITERS = {
    "baseline": ("check", "graph.json", "--write-baseline"),
    "graph": ("check", "graph.json", "--save-graph", "saved.json"),
    "picture": ("graph", "graph.json"),
    "init": ("init",),
}


class SmallDisk:
    """One MiB over `folder`, with what that held. Only commands that start with `prefix` see it."""

    def __init__(self, folder, inside):
        mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && read _'
        self.holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (said := self.holder.stdout.readline()) != "mounted\n":
            self.holder.communicate()
            pytest.skip(f"cannot mount a small disk here: {said}")
        enter = ("nsenter", f"--target={self.holder.pid}", "--user", "--mount", "--preserve-credentials")
        self.prefix = (*enter, "env", f"--chdir={inside}")
        self.seen_at = Path(f"/proc/{self.holder.pid}/root{folder}")
        shutil.copytree(folder, self.seen_at, dirs_exist_ok=True)

    def fill(self, leaving=0):
        (self.seen_at / "filler").write_bytes(bytes(shutil.disk_usage(self.seen_at).free - leaving))


@pytest.fixture
def small_disk(scene):
    disks = []

    def mount(folder):
        disks.append(SmallDisk(folder, scene.folder))
        return disks[-1]

    yield mount
    for disk in disks:
        disk.holder.communicate()


@pytest.fixture
def without_privilege(scene):
    """The prefix under which even root is bound by a file's mode."""
    prefix = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override") * (os.geteuid() == 0)
    scene.write("../sealed", "").chmod(0o444)
    if "ermission denied" not in scene.start(*prefix, "sh", "-c", "echo > ../sealed", LC_ALL="C").stderr:
        pytest.skip("cannot give up the right to write anywhere")
    return prefix


def with_files_to_lose(scene):
    scene.write("ddplint-baseline.json", '{"version": 1, "findings": []}')
    for name in ("saved.json", "model.html", "pyproject.toml"):
        scene.write(name, "# the user's own\n")


def test_standard_output_on_a_full_disk(scene):
    said = scene.refusal("check", "graph.json", prefix=("sh", "-c", '"$@" > /dev/full', "sh"))
    assert said == f"error: cannot write to standard output: {FULL}\n"


@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_keeps_the_old_file(scene, small_disk, writer):
    with_files_to_lose(scene)
    disk = small_disk(scene.folder)
    disk.fill()
    assert FULL in scene.refusal(*WRITERS[writer], prefix=disk.prefix, seen_at=disk.seen_at)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_read_only_folder(scene, without_privilege, writer):
    with_files_to_lose(scene)
    scene.folder.chmod(0o555)
    assert "Permission denied" in scene.refusal(*WRITERS[writer], prefix=without_privilege)


def test_a_read_only_file_is_not_replaced(scene, without_privilege):
    with_files_to_lose(scene)
    (scene.folder / "ddplint-baseline.json").chmod(0o444)
    assert "baseline.json: Permission denied" in scene.refusal(*WRITERS["baseline"], prefix=without_privilege)


def test_fixes_go_in_together_or_not_at_all_and_a_full_cache_only_costs_time(scene, small_disk):
    for name in ("a.py", "b.py"):
        scene.write(name, SPARE)
    (scene.folder / "cache").mkdir()
    disk = small_disk(scene.folder)
    disk.fill(leaving=os.sysconf("SC_PAGE_SIZE"))  # Room for one of the two.
    command = ("check", "--fix", "a.py", "b.py", "--verbose", "--cache-dir", "cache")
    *cache, error = scene.refusal(*command, prefix=disk.prefix, seen_at=disk.seen_at).splitlines()
    assert error.endswith(f"b.py: {FULL}; no file was edited")
    assert any("not kept in the cache" in line and FULL in line for line in cache)


def test_a_read_only_project_and_cache_can_be_checked_but_not_fixed(scene, without_privilege):
    scene.write("job.py", SPARE)
    scene.cache.mkdir(mode=0o555)
    scene.folder.chmod(0o555)
    said = scene.refusal("check", "--fix", "job.py", prefix=without_privilege)
    assert said.endswith("job.py: Permission denied; no file was edited\n")


@pytest.mark.parametrize("command", ["check", "run", "verify"])
def test_a_temporary_folder_that_is_full_missing_or_read_only(scene, small_disk, without_privilege, command):
    scene.write("job.py", SPARE)
    assert "nowhere: No such file or directory; TMPDIR" in scene.refusal(command, "job.py", TMPDIR="nowhere")
    disk = small_disk(scene.temporary)
    disk.fill()
    assert f"{scene.temporary}: {FULL}; TMPDIR" in scene.refusal(command, "job.py", prefix=disk.prefix)
    assert [path.name for path in disk.seen_at.iterdir()] == ["filler"]
    scene.temporary.chmod(0o555)
    assert "Permission denied; TMPDIR" in scene.refusal(command, "job.py", prefix=without_privilege)


def test_a_temporary_folder_that_fills_during_the_run(scene, small_disk):
    scene.write("job.py", "import os\nos.system('cat /dev/zero > $TMPDIR/filler')\n" + SPARE)
    disk = small_disk(scene.temporary)
    assert f"{FULL}; TMPDIR" in scene.refusal("check", "job.py", prefix=disk.prefix)
    assert not list(disk.seen_at.glob("ddplint-*"))


def test_writing_goes_through_a_link_or_into_a_pipe_and_keeps_the_mode(scene):
    real = scene.write("shared/baseline.json", '{"version": 1, "findings": []}')
    real.chmod(0o640)
    (scene.folder / "ddplint-baseline.json").symlink_to(real)
    (scene.folder / "pipe.json").symlink_to("/proc/self/fd/2")
    done = scene.start(COMMAND, *WRITERS["baseline"], "--save-graph", "pipe.json")
    assert '"ddplint-graph"' in done.stderr
    assert "unused-parameter" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640
