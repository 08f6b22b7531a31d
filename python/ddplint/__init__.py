"""Predicts how a PyTorch model will fail under DistributedDataParallel.

    ddplint.check(model, step).assert_clean()

The parts of ddplint that run in the user's Python record and launch, and judge nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ddplint.api import CheckError, check
    from ddplint.report import Finding, Fix, Note, Parameter, Report, Verdict

__all__ = ["CheckError", "Finding", "Fix", "Note", "Parameter", "Report", "Verdict", "check"]


def __getattr__(name: str) -> Any:
    """Capture imports this package too, before it is safe to import anything else."""
    if name not in __all__:
        raise AttributeError(f"module 'ddplint' has no attribute {name!r}")
    return getattr(
        importlib.import_module("ddplint.api" if name in ("check", "CheckError") else "ddplint.report"), name
    )
