"""Runs one project's command under ddplint, and its floor, in the environment that the user named."""

from __future__ import annotations

import json
import os
import resource
import shlex
import subprocess
from pathlib import Path
from string import Template

from survey.projects.catalogue import Project
from survey.projects.results import Result

_HERE = Path(__file__).parent
_VARIABLES = {
    # No tracker, telemetry or update check.
    "DISABLE_VERSION_CHECK": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_MODE": "disabled",
    "YOLO_OFFLINE": "1",
    # A floor runs outside ddplint's sandbox, and must leave the checkout as it was.
    "PYTHONDONTWRITEBYTECODE": "1",
    # Older projects read their own checkpoints back in the way that was then the default.
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
}
_PRINT_MISSING = "import sys, importlib.util as u; print(*(n for n in sys.argv[1:] if not u.find_spec(n)))"
_FLOOR = """import os, torch
def build(model, *args, **kwargs):
    with torch.device("meta"):
        model(*args, **kwargs)
def build_language_model(folder):
    from transformers import AutoConfig, AutoModelForCausalLM
    build(AutoModelForCausalLM.from_config, AutoConfig.from_pretrained(folder))
{}
os._exit(0)
"""


class Launch:
    def __init__(self, project: Project, python: Path, work: Path) -> None:
        self._project, self._python, self._work = project, python, work
        self.checkout = (work / "checkouts" / project.repository).resolve()
        self._folder = (self.checkout if project.repository else _HERE / "jobs") / project.folder
        self._places = {"data": work / "data", "repo": self.checkout, "jobs": _HERE / "jobs"}
        self._places["bin"] = python.parent
        path = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
        own = {name: self._fill(value) for name, value in project.variables.items()}
        self._variables = os.environ | _VARIABLES | path | own

    def missing_packages(self) -> list[str]:
        return self._run_python("-c", _PRINT_MISSING, "torch", *self._project.packages).split()

    def make_data(self) -> None:
        for name in self._project.data:
            if not (folder := self._work / "data" / name).exists():
                self._run_python("-m", "survey.projects.data", name, str(folder))

    def measure(self, ddplint: Path, timeout: int, checkout_difference: str) -> Result:
        project, log = self._project, self._work / "logs" / self._project.name
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [str(ddplint), "run", "--isolated", "--no-cache", "--output-format=json"]
        command += [f"--python={self._python}", f"--timeout={timeout}", f"--script-log={log}.script.log"]
        command += map(self._fill, shlex.split(project.arguments))
        done, seconds = self._time(command, self._folder / self._fill(project.start_in))
        Path(f"{log}.json").write_text(done.stdout)
        floor_command = [str(self._python), "-c", _FLOOR.format(self._fill(project.floor))]
        floor, floor_seconds = self._time(floor_command, self._folder, OMP_NUM_THREADS="1")
        Path(f"{log}.errors.log").write_text(done.stderr + floor.stderr)
        verdict, rules = _gist(done.stdout)
        if floor.returncode:
            return Result(verdict, done.returncode, rules, seconds, None, None, checkout_difference)
        ratio = round(seconds / floor_seconds, 1)
        return Result(verdict, done.returncode, rules, seconds, floor_seconds, ratio, checkout_difference)

    def _fill(self, text: str) -> str:
        return Template(text).substitute(self._places)

    def _run_python(self, *arguments: str) -> str:
        done, _ = self._time([str(self._python), *arguments], _HERE.parents[1])
        done.check_returncode()
        return done.stdout

    def _time(
        self, command: list[str], cwd: Path, **more: str
    ) -> tuple[subprocess.CompletedProcess[str], float]:
        before, variables = _cpu_seconds_of_children(), self._variables | more
        done = subprocess.run(
            command, cwd=cwd, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        return done, max(round(_cpu_seconds_of_children() - before, 1), 0.1)


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _gist(output: str) -> tuple[str, list[str]]:
    try:
        report = json.loads(output)["targets"][0]
    except json.JSONDecodeError:
        return "error", []
    if "error" in report:
        return "error", []
    setting = report["setting"]
    rules = {finding["rule"] for finding in report["findings"] if setting in finding["settings"]}
    return report["verdicts"][setting]["result"], sorted(rules)
