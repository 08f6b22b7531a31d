"""Where the built runtime is."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("DDPLINT_RUNTIME_BUILD") or ROOT / "build")
CPU = BUILD / "libddplint_runtime.so"
CUDA = BUILD / "libddplint_runtime_cuda.so"
STAND_IN = BUILD / "libddplint_runtime_stand_in.so"
SANDBOX = BUILD / "libddplint_sandbox.so"
