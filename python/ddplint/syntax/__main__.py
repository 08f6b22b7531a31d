"""Started by the `ddplint` binary:

python -m ddplint.syntax (tree FILE | imports FOLDER | patch NAME OLD NEW) OUTPUT
"""

import os
import sys


def main() -> None:
    if sys.path[0] == os.getcwd():  # The user's own `ast.py` must not stand in for the library's.
        del sys.path[0]
    import json
    from pathlib import Path

    from ddplint.syntax.imports import list_sources
    from ddplint.syntax.patch import unified_diff
    from ddplint.syntax.tree import describe

    match sys.argv[1:]:
        case ["tree", file, output]:
            Path(output).write_text(json.dumps(describe(Path(file).read_bytes())))
        case ["imports", folder, output]:
            Path(output).write_text(json.dumps(list_sources(folder)))
        case ["patch", name, old, new, output]:
            patch = unified_diff(os.fsencode(name), Path(old).read_bytes(), Path(new).read_bytes())
            Path(output).write_bytes(patch)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
