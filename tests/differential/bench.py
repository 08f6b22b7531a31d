"""Puts generated jobs to both the oracle and ddplint."""

import dataclasses
import hashlib
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

from differential.compare import disagreements
from differential.job import depends_on_luck, source_of
from differential.real_ddp import Observation

STEADY = {"seeds": 1, "steps": 6}
QUICK = {"seeds": 2, "steps": 6}
# Two seeds can miss a failure that needs luck, so a disagreement counts only if it survives this.
THOROUGH = {"seeds": 12, "steps": 12}
JOBS_PER_CHECK = 100


def default_cache():
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ddplint-differential"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def check(targets):
    """ddplint's report on each target. If a call gives no report, its halves are tried apart."""
    program = os.environ.get("DDPLINT") or Path(sys.executable).with_name("ddplint")
    command = [program, "check", "--no-cache", "--output-format", "json", *targets]
    done = subprocess.run(command, capture_output=True, text=True)
    try:
        reports = {Path(r["target"].split(":")[0]).name: r for r in json.loads(done.stdout)["targets"]}
        return [reports[target.name] for target in targets]
    except (ValueError, KeyError):
        if len(targets) == 1:
            return [{"error": f"exit status {done.returncode}: {done.stderr.strip()[-160:]}"}]
        middle = len(targets) // 2
        return check(targets[:middle]) + check(targets[middle:])


class Bench:
    """`folder` keeps the jobs, their archives and the oracle's answers, by job text and torch version."""

    def __init__(self, ddp, folder):
        self.ddp = ddp
        self.folder = Path(folder).resolve() / f"torch-{importlib.metadata.version('torch')}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def cached(self, job, suffix, write):
        path = self.folder / f"job_{digest(source_of(job))}{suffix}"
        if not path.exists():
            aside = path.with_name(f"partial{os.getpid()}{suffix}")
            write(aside)
            aside.replace(path)
        return path

    def source_file(self, job):
        return self.cached(job, ".py", lambda path: path.write_text(source_of(job)))

    def target(self, job):
        if not job.scripted:
            return self.source_file(job)
        return self.cached(job, ".pt", lambda path: self.ddp.save_archive(self.source_file(job), path))

    def observe(self, job, seeds, steps):
        def write(path):
            seen = self.ddp.observe(self.source_file(job), seeds, steps, until_failure=True)
            if seen.error_without_ddp:
                raise RuntimeError(f"{self.source_file(job)} fails without DDP: {seen.error_without_ddp}")
            path.write_text(json.dumps(dataclasses.asdict(seen)))

        return Observation(**json.loads(self.cached(job, f".{seeds}x{steps}.json", write).read_text()))

    def first_look(self, job):
        return self.observe(job, **(QUICK if depends_on_luck(job) else STEADY))

    def compare(self, jobs):
        """Yield each job's disagreements, in order."""
        for start in range(0, len(jobs), JOBS_PER_CHECK):
            batch = jobs[start : start + JOBS_PER_CHECK]
            targets = list(dict.fromkeys(map(self.target, batch)))
            reports = dict(zip(targets, check(targets), strict=True))
            for job in batch:
                report = reports[self.target(job)]
                found = disagreements(self.first_look(job), report)
                if any(each.kind in ("false alarm", "parameters") for each in found):
                    effort = THOROUGH if depends_on_luck(job) else THOROUGH | {"seeds": 1}
                    found = disagreements(self.observe(job, **effort), report)
                yield found

    def first_that_shows(self, disagreement, jobs):
        for job, found in zip(jobs, self.compare(jobs), strict=True):
            if any((each.kind, each.subject) == (disagreement.kind, disagreement.subject) for each in found):
                return job
        return None
