"""Words what a program raised, with what the user can do about the common errors."""

from __future__ import annotations

import dis
import os
import re
import runpy
import traceback

from torch.nn.parallel import DistributedDataParallel

from ddplint.explore.protocol import Error, Fields
from ddplint.folders import OWN_FOLDER
from ddplint.host.job_output import without_escapes
from ddplint.job_error import JobError
from ddplint.observe.sites import MAX_FRAMES, TORCH_FOLDER, Frame, Stack, stack_of

_LAUNCHERS = tuple(
    os.path.join(TORCH_FOLDER, "distributed", name) for name in ("run.py", "launch", "elastic")
)
_REFUSING = (
    *(
        TORCH_FOLDER + name
        for name in (
            "distributed/distributed_c10d.py",
            "distributed/algorithms/join.py",
            "nn/parallel/distributed.py",
        )
    ),
    *(os.path.join(OWN_FOLDER, "world", name) for name in ("backend.py", "calls.py")),
)
"""What these raise is their refusal of a call."""
_OWN_CHECKS = (SystemExit, AssertionError, ValueError, IndexError, KeyError, ZeroDivisionError)
_SLIPS = (AttributeError, KeyError, NameError)
_RAISING_OR_PASSING_ON = ("RAISE_VARARGS", "CALL_FUNCTION_EX")

_MISSING_DATA = (
    "That is not on this machine, and ddplint downloads only a model's configuration and tokenizer. Point "
    "the script at a small sample with the same layout, or use its option for synthetic data."
)
_CUDA_ONLY = (
    "That needs a CUDA-only kernel, and ddplint cannot tell the shapes of its results. Choose the script's "
    "plain torch implementation for the check, or give the operator a `torch.library.register_fake`."
)
_NOT_INSTALLED = "Install it, or let --python name the environment that you train in."
_HINTS = {
    r"^(ModuleNotFound|Import)Error|DeepSpeed is not": _NOT_INSTALLED,
    r"'CPU' backend|[Tt]riton|NVIDIA driver|CUDA (tensor|device|error)|on CUDA|No CUDA": _CUDA_ONLY,
    r"^(FileNotFound|NotADirectory|Connection|URL)\w*Error|Network is unreachable|[Dd]ataset not found|"
    r"couldn't connect|DatasetNotFound|LocalEntryNotFound": _MISSING_DATA,
    r"machine only has|\d+ (GPU|device)s": "--nproc-per-node sets how many GPUs the script sees.",
}
"""These only add a line of help. No verdict depends on them."""


class GraphBreak(BaseException):
    """What Dynamo raises under `fullgraph=True`."""

    def __init__(self, reason: str, stack: Stack, compiled_at: Stack) -> None:
        super().__init__(reason)
        self.stack, self.compiled_at = stack, compiled_at


def describe(
    error: BaseException, noun: str, invented_read: Frame | None = None, overwrites_buffers: bool = False
) -> Error:
    """`invented_read` is where it last read a made-up value in this step."""
    if isinstance(error, JobError):
        headline, *details = str(error).splitlines()
        return Error(headline, details=tuple(details))
    if isinstance(error, SystemExit):
        return Error(f"the {noun} called sys.exit({error.code!r})", "declined", stack_of(error))
    if _is_own_fault(error):
        return own_fault(error)
    report = traceback.TracebackException.from_exception(error)
    raised_in = report.stack[-1].filename if report.stack else ""
    in_backward = bool(report.stack) and report.stack[-1].name == "_engine_run_backward"
    summary = without_escapes(f"{type(error).__name__}: {report}").strip()  # Its own `__str__` may raise.
    headline, *lines = filter(str.strip, summary.splitlines())
    _drop_own_frames(report)
    if in_backward and overwrites_buffers:
        lines.append(
            "On this torch, DDP's second forward overwrites buffers that the first one's backward needs; "
            "make one forward of both batches, use SyncBatchNorm, or pass broadcast_buffers=False."
        )
    if invented_read:
        lines.append(
            f"Before that, {invented_read.file}:{invented_read.line} read a value that ddplint had made up. "
            "If that is the cause, --weights real computes it."
        )
    lines += [hint for pattern, hint in _HINTS.items() if re.search(pattern, summary)][:1]
    lines.append(_traceback(report))

    event: Fields | None = None
    if isinstance(error, GraphBreak):
        event = {
            "origin": "compiler",
            "message": str(error),
            "stack": error.stack,
            "cause": error.compiled_at,
        }
    elif _mistakes_wrapper_for_model(error):
        event = {"origin": "wrapper", "message": headline, "stack": stack_of(error)}
    elif (
        raised_in in _REFUSING
        and isinstance(error, (RuntimeError, ValueError, TypeError))
        and not invented_read
    ):
        event = {"origin": "distributed", "message": headline, "stack": stack_of(error)}
    return Error(
        f"the {noun} raised {headline}",
        "exhausted"
        if isinstance(error, StopIteration)
        else "declined"
        if type(error) in _OWN_CHECKS
        else "other",
        stack_of(error),
        event and {"type": "raise", **event},
        "" if invented_read or (raised_in.startswith(OWN_FOLDER) and not event) else headline,
        isinstance(error, OSError),
        tuple(filter(None, lines)),
    )


def _mistakes_wrapper_for_model(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        return isinstance(error.obj, DistributedDataParallel) and hasattr(error.obj.module, error.name or "")
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if frame.f_code.co_name != "load_state_dict" or not frame.f_code.co_filename.startswith(TORCH_FOLDER):
        return False
    missing, surplus = (set(frame.f_locals.get(name, ())) for name in ("missing_keys", "unexpected_keys"))
    return bool(missing) and missing != surplus and _unwrapped(missing) == _unwrapped(surplus)


def _unwrapped(keys: set[str]) -> set[str]:
    return {key.removeprefix("module.") for key in keys}


def own_fault(error: BaseException) -> Error:
    report = traceback.TracebackException.from_exception(error)
    last = report.stack[-1]
    place = f"{last.filename.removeprefix(OWN_FOLDER)}:{last.lineno}"
    headline = f"this is a fault in ddplint: {type(error).__name__} in {place}: {report}".splitlines()[0]
    return Error(headline, stack=stack_of(error), details=(_traceback(report),))


def _is_own_fault(error: BaseException) -> bool:
    """Most errors that end in ddplint's code are the program's, whose calls it passes on or refuses."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if not trace or not trace.tb_frame.f_code.co_filename.startswith(OWN_FOLDER):
        return False
    is_meant = dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] in _RAISING_OR_PASSING_ON
    return isinstance(error, AssertionError) or (isinstance(error, _SLIPS) and not is_meant)


def _traceback(report: traceback.TracebackException) -> str:
    """Without its last lines, which repeat the message."""
    whole, message = "".join(report.format()), "".join(report.format_exception_only())
    return without_escapes(whole.removesuffix(message)).rstrip()


def _drop_own_frames(report: traceback.TracebackException) -> None:
    own = (OWN_FOLDER, *_LAUNCHERS, runpy.__file__, "<frozen")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)][-MAX_FRAMES:]
    for other in (report.__cause__, report.__context__, *(getattr(report, "exceptions", None) or ())):
        if other is not None:
            _drop_own_frames(other)
