"""The runtime through its C interface. The GPU side runs over stand_in.cpp, with a thread for each rank."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ddplint.host.ledger import Ledger
from ddplint.verify.runtime import TYPES, AuditError, Finding, Runtime, Tensor
from ddplint.world.shared_gpu import gpu_environment
from verify import libraries

CHUNK = 16384
BITS = {"float32": np.uint32, "float16": np.uint16, "bfloat16": np.uint16, "float64": np.uint64}
NO_DEADLINE = 60


def encode(values, kind):
    values = np.asarray(values, dtype=np.float64)
    if kind == "bfloat16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(kind).view(BITS[kind])


def digests(audit, arrays):
    return audit.digest([Tensor(array.ctypes.data, array.size, TYPES.index(kind)) for kind, array in arrays])


@pytest.fixture(scope="module")
def cpu():
    return Runtime(libraries.CPU).open_cpu(lambda values: None)


@pytest.mark.parametrize("kind", TYPES)
def test_a_digest_sees_one_bit_anywhere_and_the_order(cpu, kind):
    base = encode(np.random.default_rng(0).normal(size=2 * CHUNK + 5), kind)
    variants = [base, base[::-1].copy(), base ^ encode([-0.0], kind)]
    for position in (0, CHUNK - 1, CHUNK, base.size - 1):
        variants.append(base.copy())
        variants[-1][position] ^= 1
    assert len(set(digests(cpu, [(kind, each) for each in variants]))) == len(variants)


@pytest.mark.parametrize("kind", TYPES)
def test_zeros_are_like_no_gradient_and_all_nans_are_alike(cpu, kind):
    nan = encode([np.nan], kind)
    arrays = [encode([], kind), encode([0.0, -0.0], kind), nan, nan | 1, encode([-np.nan], kind)]
    arrays += [encode([np.inf], kind), encode([-np.inf], kind)]
    empty, zeros, *nans, above, below = digests(cpu, [(kind, each) for each in arrays])
    assert empty == zeros == 0
    assert len(set(nans)) == 1
    assert len({0, nans[0], above, below}) == 4


def test_an_unknown_type_and_a_failed_reduction_are_errors(cpu):
    with pytest.raises(AuditError, match="no element type has the number 9"):
        cpu.digest([Tensor(None, 0, 9)])
    with pytest.raises(AuditError, match="division by zero"):
        Runtime(libraries.CPU).open_cpu(lambda values: 1 / 0).compare([1], [1])


def ledger_after(ranks, *moves):
    """A move is (rank,) for its end, or (rank, signature, members) for a collective."""
    ledger = Ledger(ranks)
    for number, (rank, *collective) in enumerate(moves):
        if collective:
            signature, members = collective
            ledger.issue(rank, str(members), members, signature, number)
        else:
            ledger.finish(rank)
    return (
        ledger.state(),
        [ledger.pending(r) for r in range(ranks)],
        [ledger.is_awaited(r) for r in range(ranks)],
    )


def test_the_ledger_compares_splits_names_and_parameters(monkeypatch):
    monkeypatch.setenv("DDPLINT_LIBRARIES", str(libraries.CPU.parent))
    for room, state in ((8, "level"), (4, "mismatch")):
        ledger = Ledger(2)
        ledger.issue(0, "all", [0, 1], "all_to_all", 0, splits=[4, 8, 4, 2])
        ledger.issue(1, "all", [0, 1], "all_to_all", 1, splits=[2, 4, room, 4])
        assert ledger.state() == state

    ledger = Ledger(4)
    ledger.make_group(0, "1", [0, 1], 0)
    ledger.make_group(1, "1", [0, 1], 1)
    assert ledger.state() == "level"
    ledger.make_group(2, "1", [2, 3], 2)
    assert (ledger.state(), [ledger.pending(rank) for rank in range(4)]) == ("mismatch", [0, None, 2, None])

    for name, mixing in (("b", None), ("c", (0, ["b", "c"]))):
        ledger = Ledger(2)
        ledger.issue(0, "all", [0, 1], "all_reduce", 0, carries=[(0, 4, "a"), (4, 8, "b")])
        ledger.issue(1, "all", [0, 1], "all_reduce", 1, carries=[(0, 4, "a"), (4, 8, name)])
        assert (ledger.state(), ledger.mixing()) == ("level", mixing)


def test_the_ledger_pairs_collectives_by_position(monkeypatch):
    monkeypatch.setenv("DDPLINT_LIBRARIES", str(libraries.CPU.parent))
    both, three = [0, 1], [0, 1, 2]
    a0, a1, b0, b1 = (0, "a", both), (1, "a", both), (0, "b", both), (1, "b", both)
    assert ledger_after(2, a0, b0, a1, b1) == ("level", [None, None], [False, False])
    assert ledger_after(2, a0, b0, a1) == ("waiting", [1, None], [False, True])
    assert ledger_after(2, a0, b0, b1, a1) == ("mismatch", [0, 2], [False, False])
    assert ledger_after(2, a0, (1,)) == ("abandoned", [0, None], [False, True])
    assert ledger_after(2, a0, (1, "a", [1, 0])) == ("deadlock", [0, 1], [True, True])
    assert ledger_after(3, a0, (2,)) == ("waiting", [0, None, None], [False, True, False])
    assert ledger_after(3, (0, "a", three), (2, "b", three))[0] == "mismatch"
    with pytest.raises(ValueError, match="there is no rank 2"):
        ledger_after(2, (0, "a", three))


def test_ranks_that_share_a_gpu_pose_as_hosts_of_their_own():
    assert gpu_environment(1, 2, gpus=2) == {}
    first, second = (gpu_environment(rank, 2, gpus=1) for rank in range(2))
    assert first["NCCL_HOSTID"] != second["NCCL_HOSTID"]
    assert first["LOCAL_RANK"] == second["LOCAL_RANK"] == "0"
    places = {(e["NCCL_HOSTID"], e["LOCAL_RANK"]) for e in (gpu_environment(r, 5, gpus=2) for r in range(5))}
    assert len(places) == 5


needs_toolkit = pytest.mark.skipif(
    not (libraries.CUDA.exists() or shutil.which("nvcc")),
    reason="no CUDA toolkit, so no CUDA runtime was built",
)


@needs_toolkit
@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="there is a GPU")
def test_the_real_cuda_runtime_loads_and_says_that_there_is_no_gpu():
    with pytest.raises(AuditError, match=r"cudaSetDevice failed: .*(driver|device)"):
        Runtime(libraries.CUDA).open_nccl(0, 0, 2, bytes(128), 1)


class StandIn:
    def __init__(self):
        self.runtime = Runtime(libraries.STAND_IN)
        self.runtime.library.stand_in_reset()

    def count(self, name):
        return self.runtime.library.stand_in_count(name.encode())

    def break_(self, fault):
        self.runtime.library.stand_in_break(fault.encode())

    def open(self, ranks=2, deadline=NO_DEADLINE):
        unique = self.runtime.nccl_unique_id()
        return on_each(lambda rank: self.runtime.open_nccl(0, rank, ranks, unique, deadline), range(ranks))


def on_each(work, *arguments):
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(work, *own) for own in zip(*arguments, strict=True)]
    return [future.result() for future in futures]


@pytest.fixture
def gpu():
    stand_in = StandIn()
    yield stand_in
    assert stand_in.count("misuse") == 0


@needs_toolkit
def test_one_launch_in_the_kernels_split_gives_the_cpus_digests(gpu, cpu):
    random = np.random.default_rng(1)
    sizes = [0, 1, 255, 257, 0, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK + 77]
    arrays = [(kind, encode(random.normal(size=size), kind)) for size in sizes for kind in TYPES]
    audit = gpu.open()[0]
    for launches, part in enumerate((arrays[4:6], arrays, arrays[-3:]), 1):
        assert digests(audit, part) == digests(cpu, part)
        assert gpu.count("launchDigest") == launches


@needs_toolkit
def test_three_ranks_learn_the_same_findings_from_one_all_reduce(gpu):
    top = 2**64 - 1
    rows = [
        ((7, 7, 7), (1, 2, 1), Finding(0)),
        ((7, 7, 8), (1, 1, 1), Finding.differs),
        ((top, 0, top), (-1, -1, -1), Finding.differs),
        ((top, top, top), (1, 0, 1), Finding.unused_somewhere),
        ((0, 0, 0), (0, 0, 0), Finding.unused_everywhere),
        ((2**63, 0, 0), (1, 0, 0), Finding.differs | Finding.unused_somewhere),
    ]
    values, hooks, expected = zip(*rows, strict=True)
    audits = gpu.open(3)
    for step in (1, 2):
        found = on_each(
            lambda audit, *own: audit.compare(*own),
            audits,
            zip(*values, strict=True),
            zip(*hooks, strict=True),
        )
        assert found == [list(expected)] * 3
        assert gpu.count("ncclAllReduce") == 3 * step
    assert gpu.count("ncclCommAbort") == 0
    for audit in audits:
        audit.close()
    assert gpu.count("ncclCommAbort") == gpu.count("cudaStreamDestroy") == 3
    assert gpu.count("cudaFree") == gpu.count("cudaMalloc") == gpu.count("cudaFreeHost") > 0


@needs_toolkit
@pytest.mark.parametrize(
    ("fault", "message", "aborts"),
    [
        ("ncclGetUniqueId", "ncclGetUniqueId failed: an NCCL error of the stand-in; its last warning", 0),
        ("cudaSetDevice", "cudaSetDevice failed", 0),
        ("ncclCommInitRankConfig", "ncclCommInitRankConfig failed", 0),
        ("ncclCommGetAsyncError", "ncclCommGetAsyncError failed", 2),
        ("remote error", "ncclCommInitRankConfig failed", 2),
    ],
)
def test_an_error_while_opening_is_named_and_aborts(gpu, fault, message, aborts):
    gpu.break_(fault)
    with pytest.raises(AuditError, match=message):
        gpu.open()
    assert gpu.count("ncclCommAbort") == aborts


@needs_toolkit
def test_opening_refuses_one_rank_and_gives_up_on_a_missing_one(gpu):
    with pytest.raises(AuditError, match="needs two ranks or more"):
        gpu.open(ranks=1)
    with pytest.raises(AuditError, match=r"ncclCommInitRankConfig did not finish within 0\.05 s"):
        gpu.runtime.open_nccl(0, 0, 2, gpu.runtime.nccl_unique_id(), 0.05)
    assert gpu.count("ncclCommAbort") == 1


@needs_toolkit
@pytest.mark.parametrize("call", ["ncclCommInitRankConfig", "ncclAllReduce"])
def test_the_deadline_holds_when_nccl_is_told_to_block(gpu, call):
    audits = gpu.open(deadline=0.5) if call == "ncclAllReduce" else []
    gpu.break_("blocking")
    with pytest.raises(AuditError, match=f"{call} did not finish within"):
        if audits:
            audits[0].compare([1], [1])
        else:
            gpu.runtime.open_nccl(0, 0, 2, gpu.runtime.nccl_unique_id(), 0.05)
    assert gpu.count("ncclCommAbort") == 0, "the blocked call still uses the communicator"
    gpu.runtime.library.stand_in_mend()
    give_up = time.monotonic() + 30
    while not gpu.count("ncclCommAbort") and time.monotonic() < give_up:
        time.sleep(0.01)
    assert (gpu.count("ncclCommAbort"), gpu.count("cudaFree")) == (1, 0)


@needs_toolkit
@pytest.mark.parametrize(
    ("fault", "message", "aborts"),
    [
        ("a peer that never comes", "ncclAllReduce did not finish within 0.5 s", 1),
        ("ncclAllReduce", "ncclAllReduce failed", 1),
        ("remote error", "ncclAllReduce failed", 1),
        ("cudaStreamQuery", "cudaStreamQuery failed", 1),
        ("cudaMalloc", "cudaMalloc failed", 0),
    ],
)
def test_a_failed_all_reduce_aborts_once_and_frees_nothing_in_use(gpu, fault, message, aborts):
    audit = gpu.open(deadline=0.5)[0]
    gpu.break_(fault)
    started = time.monotonic()
    with pytest.raises(AuditError, match=message):
        audit.compare([1], [1])
    assert "did not finish" not in message or time.monotonic() - started >= 0.5
    assert gpu.count("ncclCommAbort") == aborts
    with pytest.raises(AuditError, match="has failed before"):
        audit.compare([1], [1])
    audit.close()
    assert (gpu.count("ncclCommAbort"), gpu.count("cudaFree")) == (1, 0)


@needs_toolkit
@pytest.mark.parametrize(
    ("fault", "message"), [("stuck stream", "the digest did not finish"), ("launchDigest", "launch failed")]
)
def test_a_digest_does_not_wait_for_ever_behind_the_job(gpu, fault, message):
    audit = gpu.open(deadline=0.5)[0]
    gpu.break_(fault)
    with pytest.raises(AuditError, match=message):
        digests(audit, [("float32", encode([1], "float32"))])
