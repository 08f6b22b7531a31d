"""Records what a capture reads, so that the command knows when a cached answer is out of date."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from ddplint.host.dependencies.files import Files
from ddplint.host.dependencies.imports import Imports
from ddplint.host.dependencies.journal import Journal
from ddplint.host.dependencies.surroundings import watch_unrepeatable, watch_variables


class Dependencies:
    """Idle until `watch`. What is read before `begin_job` counts for every job."""

    def __init__(self) -> None:
        self._watching = False
        self._journal = Journal()
        self.files = Files(self._journal)

    def watch(self, targets: list[str], scratch: os.PathLike[str] | str) -> None:
        self._watching = True
        places = {place for target in targets for place in (target, target.rpartition(":")[0]) if place}
        imports = Imports(self._journal, self.files, places)
        handlers: dict[str, Callable[..., None]] = {
            **self.files.watch(places, scratch),
            **imports.watch(),
            **watch_unrepeatable(self._journal, imports),
        }
        watch_variables(self._journal)

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(hook)

    def begin_job(self, output: os.PathLike[str] | str) -> None:
        if self._watching:
            self._journal.begin_job(output)
            self.files.begin_job()


dependencies = Dependencies()
