import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from linter.project import COMMAND, MODEL, ROOT, job

HIT = "answered from the cache"
JOBS = {
    # The Hugging Face libraries import filelock, and torch installs a native package named cuda.
    "untouched": job("not torch.ones(1).cuda()", "import filelock, torch"),
    "imported": job("flag.ON", "import flag"),
    "config": job("yaml.safe_load(open('model.yaml'))['spare']", "import yaml"),
    "variable": job("os.getenv('USE_SPARE')", "import os"),
    "scanned": job("'USE_SPARE' in list(os.environ)", "import os"),
    "probed": job("pathlib.Path('override.d/on').exists()", "import pathlib"),
    "listed": job("glob.glob('extras/*.txt')", "import glob"),
    "optional": job(
        "importlib.util.find_spec('plugin')", "import importlib.util, sys; sys.path += ['plugins']"
    ),
    "shadowed": job("hasattr(colorsys, 'ON')", "import sys; sys.path.insert(0, 'vendor'); import colorsys"),
    "in_step": "import torch, net\ndef job():\n    model = net.Net(True)\n"
    "    def step(ddp):\n        loss = ddp(torch.randn(2, 4)).sum()\n"
    "        return loss + sum(p.sum() for p in model.spare.parameters() if open('touch').read())\n"
    "    return model, step\n",
    "program": job("subprocess.check_output(['cat', 'piped'])", "import subprocess"),
    "native": job("torch.from_file('byte', size=1, dtype=torch.uint8).item() == ord('1')", "import torch"),
}
UNKEYABLE = {"program", "native"}


def check(project, *targets, command=COMMAND, **variables):
    """The targets that the cache answered, and the report."""
    done = project.start(command, "check", "-v", "--output-format", "json", *targets, **variables)
    print(done.stderr)  # pytest shows the cache's reasons if the test fails.
    hits = {line.split(": ")[1] for line in done.stderr.splitlines() if line.endswith(HIT)}
    return hits, done.stdout


def results(report):
    return [
        target.get("error") or target["verdicts"]["default"]["result"]
        for target in json.loads(report)["targets"]
    ]


def test_an_answer_lasts_exactly_as_long_as_what_the_job_read(project):
    targets = {name: f"{name}/job.py" for name in JOBS}
    for name, text in JOBS.items():
        project.write(targets[name], text)
    before = {"imported/flag.py": "ON = 0", "model.yaml": "spare: no", "touch": "1", "piped": "", "byte": "0"}
    for name, text in {
        **before,
        "net.py": MODEL,
        "extras/a.md": "",
        "override.d/x": "",
        "plugins/a.py": "",
        "vendor/a.py": "",
    }.items():
        project.write(name, text)

    hits, first = check(project, *targets.values(), GIT_AUTHOR_DATE="1")
    assert (hits, results(first)) == (set(), ["ok"] * len(JOBS))
    os.utime(project.folder / "net.py")
    project.write("notes.txt", "")
    hits, second = check(project, *targets.values(), GIT_AUTHOR_DATE="2")
    assert (hits, second) == ({targets[name] for name in JOBS.keys() - UNKEYABLE - {"scanned"}}, first)

    flag = (project.folder / "imported/flag.py").stat()
    after = {"imported/flag.py": "ON = 1", "model.yaml": "spare: on", "touch": "", "piped": "1", "byte": "1"}
    new = {
        "override.d/on": "",
        "extras/b.txt": "",
        "plugins/plugin.py": "",
        "vendor/colorsys.py": "ON = 1",
    }
    for name, text in (after | new).items():
        project.write(name, text)
    os.utime(project.folder / "imported/flag.py", ns=(flag.st_atime_ns, flag.st_mtime_ns))
    hits, third = check(project, *targets.values(), GIT_AUTHOR_DATE="2", USE_SPARE="1")
    assert (hits, results(third)) == ({targets["untouched"]}, ["ok"] + ["fails"] * (len(JOBS) - 1))


def test_a_file_that_changes_during_the_run_is_not_trusted(project):
    project.write("net.py", MODEL)
    project.write("state", "")
    wait = "first = open('state').read()\nwhile open('state').read() == first:\n    pass"
    project.write("job.py", job("False", wait))
    with ThreadPoolExecutor() as pool, open(project.folder / "state", "ab", buffering=0) as state:
        running = pool.submit(project.run, "check", "-v", "job.py")
        while not running.done():
            state.write(b"1")
            time.sleep(0.05)
    assert "state changed while it ran" in running.result().stderr
    assert not list(project.cache.glob("*entry"))


def test_concurrent_runs_damage_and_a_new_ddplint(project, tmp_path):
    project.write("net.py", MODEL)
    project.write("job.py", job("True"))
    shutil.copytree(ROOT / "python", tmp_path / "python")
    project.variables |= {"PYTHONPATH": str(tmp_path / "python"), "DDPLINT_PYTHON": sys.executable}
    with ThreadPoolExecutor() as pool:
        (report,) = {report for _, report in pool.map(lambda _: check(project, "job.py"), range(2))}
    assert results(report) == ["fails"]
    assert check(project, "job.py") == ({"job.py"}, report)
    assert (project.cache / "CACHEDIR.TAG").exists()

    # From here on, capture stops at once: an answer can only have come from the cache.
    def without_capture(*options, command=COMMAND):
        return project.start(command, "check", "-v", "job.py", *options).stderr

    main = tmp_path / "python/ddplint/explore/__main__.py"
    source = main.read_text()
    main.write_text("raise SystemExit")
    assert "__main__.py changed" in without_capture()
    assert "not in the cache" in without_capture("--weights", "real")
    assert "the cache is off" in without_capture("--no-cache")
    rebuilt = shutil.copy(COMMAND, tmp_path / "ddplint")
    assert "__main__.py changed" in without_capture(command=rebuilt)
    with open(rebuilt, "ab") as binary:
        binary.write(b"\0")
    assert "not in the cache" in without_capture(command=rebuilt)
    (entry,) = project.cache.glob("*entry")
    entry.write_bytes(entry.read_bytes().replace(b"spare.bias", b"spare.bent"))
    main.write_text(source)
    assert check(project, "job.py") == (set(), report)


def test_a_cache_that_cannot_be_made_is_harmless(project):
    project.write("net.py", MODEL)
    project.write("job.py", job())
    done = project.run("check", "job.py", "--cache-dir", "net.py/cache")
    assert (done.returncode, done.stderr) == (0, "")


def test_an_archive_is_kept_until_it_changes(project):
    import torch

    class Net(torch.nn.Module):
        def __init__(self, spare):
            super().__init__()
            self.body = torch.nn.Linear(4, 4)
            self.spare = torch.nn.Linear(4, 4).requires_grad_(spare)

        def forward(self, x):
            return self.body(x)

    torch.jit.script(Net(False)).save(project.folder / "net.pt")
    hits, report = check(project, "net.pt")
    assert (hits, results(report)) == (set(), ["ok"])
    assert check(project, "net.pt") == ({"net.pt"}, report)
    torch.jit.script(Net(True)).save(project.folder / "net.pt")
    hits, report = check(project, "net.pt")
    assert (hits, results(report)) == (set(), ["fails"])
