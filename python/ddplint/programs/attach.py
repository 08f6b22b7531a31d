"""Runs one Python process of the command under capture: attach -m|-c|-- PROGRAM ARGS...

Every process does this. The first to ask for its rank becomes the explorer, and the others never
notice anything but hollow tensors and made-up GPUs.
"""

from __future__ import annotations

import gc
import importlib.util
import pkgutil
import sys

from ddplint.host import overlay, sandbox
from ddplint.host.dependencies import script as dependencies
from ddplint.host.requirements import why_unusable
from ddplint.programs import head_start
from ddplint.programs import script as program
from ddplint.programs.settings import Settings


def main() -> None:
    kind, name, *arguments = sys.argv[1:]
    settings = Settings.inherited()
    settings.note_alive()
    dependencies.mark_searches()
    if settings.overlay:
        overlay.install(settings.overlay)
    if reason := why_unusable():
        settings.file(".error").write_text(reason, errors="replace")
        if importlib.util.find_spec("torch"):  # It would train for real, unobserved.
            settings.file(".done").touch()
            sys.exit(1)
        try:  # It may be a launcher that starts another interpreter.
            program.run(kind, name, arguments)
        except Exception as error:
            sys.exit(f"{type(error).__name__}: {error}")
        settings.file(".error").unlink(missing_ok=True)
        return

    sandbox.note_observed()
    gc.set_threshold(100_000)  # The libraries make millions of objects on import, and hardly any garbage.
    try:
        process = pkgutil.resolve_name(settings.process_class)(settings)
    except Exception as error:  # None of the script's code has run yet.
        reason = f"this is a fault in ddplint: it could not start: {type(error).__name__}: {error}"
        settings.file(".error").write_text(reason, errors="replace")
        raise
    try:
        head_start.take(kind, name, arguments)
        program.run(kind, name, arguments)
    except BaseException as error:
        process.finish(error)
        if isinstance(error, SystemExit):
            raise
        sys.exit(1)  # `finish` has kept the traceback.
    process.finish(None)


if __name__ == "__main__":
    main()
