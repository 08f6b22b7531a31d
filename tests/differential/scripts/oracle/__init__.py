"""The oracle: what a training script really does on Gloo ranks. It shares no code with ddplint.

with Oracle() as oracle:
    oracle.observe(source, nodes=2, per_node=2).kind    # "ok", "hang", "unfinished_reduction", ...
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from differential.scripts.oracle.referee import Outcome

# Part of the key of a cached answer. Raise it with each change that could alter an answer.
REVISION = 1


class Oracle:
    """Talks to a server process, which is started on first use and imports torch once for all scripts."""

    def __init__(self):
        self.server = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.server:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.server.pid, signal.SIGKILL)
            self.server.communicate()

    def observe(self, source, nodes=1, per_node=2, reference=None):
        """`reference` is a second script, whose final weights are the right ones."""
        if not self.server:
            self.server = subprocess.Popen(
                [sys.executable, "-m", "differential.scripts.oracle.server"],
                cwd=Path(__file__).parents[3],
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        print(json.dumps([source, nodes, per_node, reference]), file=self.server.stdin, flush=True)
        if not (answer := self.server.stdout.readline()):
            raise RuntimeError("the oracle's server ended without an answer")
        return Outcome(**json.loads(answer))
