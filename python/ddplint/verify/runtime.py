"""The C interface of runtime/, which documents each call."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint8, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ddplint.host import ledger
from ddplint.verify.plan import LaunchError

TYPES = ("float32", "float16", "bfloat16", "float64")
_UNIQUE_ID_BYTES = 128
_MaxReduce = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "audit_open_cpu": (c_void_p, _MaxReduce),
    "audit_open_nccl": (c_void_p, c_int, c_int, c_int, c_char_p, c_double),
    "nccl_unique_id": (c_int, c_void_p),
    "audit_digest": (c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p),
    "audit_compare": (c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "audit_close": (None, c_void_p),
}


class AuditError(Exception):
    """The audit itself failed, which says nothing about the job."""


class Finding(enum.IntFlag):
    differs = 1
    unused_somewhere = 2
    unused_everywhere = 4


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("count", c_uint64), ("type", c_int32))


def find_runtime(cuda: bool) -> Path:
    name = "libddplint_runtime_cuda.so" if cuda else ledger.RUNTIME
    if path := ledger.find_library(name):
        return path
    if cuda:
        raise LaunchError(
            "this ddplint was built without CUDA and NCCL; build it where nvcc and NCCL are installed, "
            "or pass --backend gloo"
        )
    raise LaunchError(f"{name} is missing from this installation of ddplint")


class Runtime:
    def __init__(self, path: Path) -> None:
        try:
            self.library = ctypes.CDLL(str(path))
        except OSError as error:
            raise AuditError(f"cannot load the runtime: {error}") from None
        for name, (result, *arguments) in _SIGNATURES.items():
            if function := getattr(self.library, f"ddplint_{name}", None):
                function.restype, function.argtypes = result, arguments

    def require(self, succeeded: object) -> None:
        if not succeeded:
            raise AuditError(self.library.ddplint_last_error().decode(errors="replace"))

    def nccl_unique_id(self) -> bytes:
        unique = ctypes.create_string_buffer(_UNIQUE_ID_BYTES)
        self.require(self.library.ddplint_nccl_unique_id(unique) == 0)
        return unique.raw

    def open_nccl(self, device: int, rank: int, ranks: int, unique_id: bytes, deadline: float) -> Audit:
        return Audit(self, self.library.ddplint_audit_open_nccl(device, rank, ranks, unique_id, deadline))

    def open_cpu(self, max_reduce: Callable[[ctypes.Array[c_int64]], None]) -> Audit:
        errors: list[Exception] = []

        def callback(address: int, count: int) -> int:
            try:
                max_reduce((c_int64 * count).from_address(address))
            except Exception as error:
                errors.append(error)
            return len(errors)

        reduce = _MaxReduce(callback)
        audit = Audit(self, self.library.ddplint_audit_open_cpu(reduce))
        audit.callback, audit.callback_errors = reduce, errors
        return audit


class Audit:
    def __init__(self, runtime: Runtime, handle: int | None) -> None:
        runtime.require(handle)
        self._runtime, self._library, self._handle = runtime, runtime.library, handle
        self.callback: object = None  # Held, since the library keeps only its address.
        self.callback_errors: list[Exception] = []

    def digest(self, tensors: Sequence[Tensor], stream: int | None = None) -> list[int]:
        count = len(tensors)
        table, digests = (Tensor * count)(*tensors), (c_uint64 * count)()
        self._runtime.require(
            self._library.ddplint_audit_digest(self._handle, table, count, stream, digests) == 0
        )
        return list(digests)

    def compare(self, digests: Sequence[int], hooks: Sequence[int]) -> list[Finding]:
        count = len(digests)
        findings = (c_uint8 * count)()
        status = self._library.ddplint_audit_compare(
            self._handle, (c_uint64 * count)(*digests), (c_int64 * count)(*hooks), count, findings
        )
        if self.callback_errors:
            raise AuditError(f"the audit's all-reduce failed: {self.callback_errors[0]}")
        self._runtime.require(status == 0)
        return [Finding(bits) for bits in findings]

    def close(self) -> None:
        self._library.ddplint_audit_close(self._handle)
