"""Checks the models of torchvision, timm and transformers, verifies some, and writes docs/survey.md."""

from __future__ import annotations

import argparse
import fnmatch
import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

# Default configurations are the subject, so nothing may come from the hub. Read on import.
os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="critical")

from survey import catalogue, commands, page, skips
from survey.results import PENDING, Result, Store, Verification
from survey.small_targets import small_targets

_HERE = Path(__file__).parent
_BATCH = 24
"""Targets in one command, which imports the libraries once. An interruption loses at most these."""
_OUTCOMES = (
    "ok", "may_fail", "fails", "unknown", "error", "skipped",
    "confirmed", "contradicted", "not_reached", "too_large",
)  # fmt: skip
Item = TypeVar("Item")


def main() -> None:
    options = _parse_options()
    warnings.simplefilter("ignore")
    store, everything = Store(options.results), catalogue.targets()
    chosen = [each for each in everything if any(fnmatch.fnmatch(each, only) for only in options.patterns)]
    if "check" in options.stages:
        known = {target: store.load(target) for target in chosen}
        missing = [
            target for target, result in known.items() if not result or result.verdict in options.again
        ]
        _check(missing, store, options.timeout)
    if "verify" in options.stages:
        results = [each for each in map(store.load, chosen) if each and _is_to_verify(each, options.again)]
        _verify(sorted(results, key=lambda result: not result.is_failure), store, options.timeout)
    if "page" in options.stages:
        page.update(options.page, [store.load(each) or Result(each, PENDING) for each in everything])


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m survey", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="only these targets, such as 'hf:qwen*'")
    stages = ["check", "verify", "page"]
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    parser.add_argument("--again", nargs="+", choices=_OUTCOMES, default=[], help="redo these results")
    parser.add_argument("--timeout", type=int, default=1200, help="seconds for one model")
    parser.add_argument("--results", type=Path, default=_HERE / "results")
    parser.add_argument("--page", type=Path, default=_HERE.parent / "docs" / "survey.md")
    return parser.parse_args()


def _check(targets: list[str], store: Store, timeout: int) -> None:
    def keep(result: Result) -> None:
        store.save(result)
        print(result.target, result.verdict, result.reason, flush=True)

    def unskipped() -> Iterator[str]:
        for target in targets:
            if skipped := skips.before_check(target):
                keep(skipped)
            else:
                yield target

    for batch in _batches(unskipped()):
        for result in commands.check(batch, timeout):
            keep((skips.after_error(result) if result.verdict == "error" else None) or result)


def _is_to_verify(result: Result, again: list[str]) -> bool:
    if result.verification:
        return result.verification.status in again
    return result.has_verdict


def _verify(results: list[Result], store: Store, timeout: int) -> None:
    def keep(result: Result, verification: Verification) -> None:
        result.verification = verification
        store.save(result)
        print(result.target, verification.status, verification.reason.partition("\n")[0], flush=True)

    def with_small_targets() -> Iterator[tuple[Result, list[str]]]:
        for result in results:
            if targets := small_targets(result):
                yield result, targets
            else:
                keep(result, Verification("", "", "too_large"))

    pending: Iterable[tuple[Result, list[str]]] = with_small_targets()
    while pending:
        retries = []
        for batch in _batches(pending):
            seen = commands.verify([targets[0] for _, targets in batch], timeout)
            for (result, targets), verification in zip(batch, seen, strict=True):
                keep(result, verification)
                if verification.predicted == "error" and targets[1:]:  # Shrinking broke it.
                    retries.append((result, targets[1:]))
        pending = retries


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch


if __name__ == "__main__":
    main()
