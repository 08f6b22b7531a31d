"""Runs a module of this package in an interpreter that lacks ddplint: python start.py MODULE ARGS...

Only this package is lent. Putting its folder on the path would also lend the torch beside it.
"""

import sys

if __name__ == "__main__":
    if sys.version_info[:2] < (3, 10):  # noqa: UP036
        sys.exit(sys.executable + " is too old; ddplint needs Python 3.10 or later, which --python can name")
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # This folder, whose modules must not stand in for anyone's.

    import importlib.machinery
    import importlib.util
    import os
    import runpy

    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.machinery.PathFinder.find_spec("ddplint", [folder])
    assert spec and spec.loader
    sys.modules["ddplint"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["ddplint"])
    if "DDPLINT_SANDBOX" in os.environ:
        from ddplint.host import bytecode, sandbox

        sandbox.require()
        if os.environ.get("DDPLINT_BYTECODE"):
            bytecode.keep_in(os.environ["DDPLINT_BYTECODE"])
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
