"""Runs ddplint on the training commands of real projects, and compares with the last results."""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from survey.projects import catalogue, checkouts, results
from survey.projects.launch import Launch

_HERE = Path(__file__).parent


def main() -> int:
    options, projects = _parse_options()
    last, changes, is_incomplete = results.load(options.last), [], False
    for project in projects:
        try:
            result = _survey(project, options)
        except (subprocess.CalledProcessError, OSError) as error:
            print(f"{project.name}: could not be set up: {getattr(error, 'stderr', error)}", flush=True)
            is_incomplete = True
            continue
        if result is None:
            continue
        print(f"{project.name}: {result}", flush=True)
        results.save(options.work / "results.json", project.name, result)
        if options.accept:
            results.save(options.last, project.name, result)
        if before := last.get(project.name):
            remark = f" (last time, {before.checkout})" if before.checkout else ""
            changes += [f"{project.name}: {each}{remark}" for each in results.changes(before, result)]
        else:
            print(f"{project.name}: has no last result to compare with")
    print("\n".join(["", "Changes:", *changes]) if changes else "\nNo changes.")
    return 2 if is_incomplete else int(bool(changes) and not options.accept)


def _survey(project: catalogue.Project, options: argparse.Namespace) -> results.Result | None:
    launch = Launch(project, dict(options.python_for).get(project.name, options.python), options.work)
    if missing := launch.missing_packages():
        print(f"{project.name}: skipped: needs {', '.join(missing)}", flush=True)
        return None
    difference = ""
    if project.repository:
        if not launch.checkout.exists():
            checkouts.fetch(options.prefix + project.repository, project.commit, launch.checkout)
        difference = checkouts.difference(launch.checkout, project.commit)
    launch.make_data()
    return launch.measure(options.ddplint, options.timeout, difference)


def _parse_options() -> tuple[argparse.Namespace, list[catalogue.Project]]:
    parser = argparse.ArgumentParser(prog="python -m survey.projects", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only these commands of the catalogue")
    add("--work", type=Path, default=_HERE.parents[1] / "build/projects", help="for checkouts, data and logs")
    add("--from", dest="prefix", default="https://github.com/", help="what git gets before OWNER/NAME")
    add("--python", type=_program, default=sys.executable, help="the interpreter that has the packages")
    add("--python-for", type=_named_program, action="append", default=[], metavar="NAME=PYTHON")
    add("--ddplint", type=_program, default=str(Path(sys.executable).with_name("ddplint")))
    add("--timeout", type=int, default=600, help="seconds for one command")
    add("--catalogue", type=Path, default=_HERE / "catalogue.toml")
    add("--last", type=Path, default=_HERE / "last_results.json", help="the results to compare with")
    add("--accept", action="store_true", help="make these results the last ones")
    options = parser.parse_args()
    options.work = options.work.resolve()
    known = catalogue.read(options.catalogue)
    if unknown := [name for name in [*options.names, *dict(options.python_for)] if name not in known]:
        parser.error(f"no command is named {', '.join(unknown)}; there are {', '.join(known)}")
    return options, [known[name] for name in options.names or known]


def _program(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a program")
    return Path(found).absolute()  # Following the link would lead out of a virtual environment.


def _named_program(text: str) -> tuple[str, Path]:
    name, _, program = text.partition("=")
    return name, _program(program)


if __name__ == "__main__":
    sys.exit(main())
