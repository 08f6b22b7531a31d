"""Errors beyond the reducer's: the backend's, the store's, FSDP's, DeepSpeed's, and unknown ones."""

import pytest

from explain.command import explain, explained

C10D = "torch/distributed/distributed_c10d.py"
CONSTRUCTOR = [("torch/nn/parallel/distributed.py", "__init__")]
FSDP = [("torch/distributed/fsdp/_runtime_utils.py", "_unshard")]
GATHER_OBJECT = [(C10D, "all_gather_object")]
IN_PLACE = "RuntimeError: a variable has been modified by an inplace operation: [torch.FloatTensor [8]]"
COMMUNICATOR = (
    "torch.distributed.DistBackendError: [{}] is setting up NCCL communicator and retrieving ncclUniqueId"
    " from [0] via c10d key-value store by key '0', but store->get('0') got error: {}"
)
STORE = "torch.distributed.DistStoreError: "
HUGE = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate "


def raised(error, frames=(), rank=1):
    lines = ["Traceback (most recent call last):", '  File "/project/train.py", line 7, in main']
    lines += [f'  File "/venv/site-packages/{file}", line 1, in {function}' for file, function in frames]
    return "".join(f"[rank{rank}]: {line}\n" for line in [*lines, *error.splitlines()])


def timeout(rank, operation="ALLREDUCE", elements=64):
    return (
        f"[rank{rank}]:[E1 ProcessGroupNCCL.cpp:1] [Rank {rank}] Watchdog caught collective operation"
        f" timeout: WorkNCCL(SeqNum=9, OpType={operation}, NumelIn={elements}, NumelOut={elements},"
        " Timeout(ms)=9) ran for 9 milliseconds before timing out.\n"
    )


def check(log, failure, suspects, words):
    report = explained("-", stdin=log.encode())
    assert (report["failure"], report["suspect_ranks"]) == (failure, suspects)
    assert words in "\n".join([report["message"], *report["notes"], *report["help"]])


@pytest.mark.parametrize(
    ("error", "failure", "words"),
    [
        ("Expected variable to have sparse gradient.", "gradient_layout", "sparse=False"),
        ('n == m INTERNAL ASSERT FAILED at "c10d/reducer.cpp":9', "internal_assert", "is not known"),
        ('expect_autograd_hooks_ INTERNAL ASSERT FAILED at "c10d/reducer.cpp"', "internal_assert", "no_sync"),
        ("input module must be on the same type of devices", "refused", "device_ids"),
        ("SyncBatchNorm layers only work with GPU modules", "refused", "keep BatchNorm"),
        ("NCCL does not support all_reduce with sparse tensors.", "rejected_call", "sparse gradient"),
        ("No backend type associated with device type cpu", "rejected_call", "on a GPU"),
        ("Tensors must be contiguous", "rejected_call", ".contiguous()"),
        ("Cannot use ReduceOp.BAND with NCCL", "rejected_call", "does not support"),
        ("ProcessGroupGloo::allgather: invalid tensor type at index 0", "rejected_call", "Gloo"),
        ("Default process group has not been initialized", "rejected_call", "init_process_group"),
        ("The server socket has failed to listen on any local network address", "setup_failed", "port"),
        ("The client socket has timed out after 60s while trying", "setup_failed", "MASTER_ADDR"),
        ("Gloo connectFullMesh failed with no error", "setup_failed", "GLOO_SOCKET_IFNAME"),
        ("using env:// rendezvous: environment variable RANK expected", "setup_failed", "torchrun"),
        ("NCCL error in: a.cpp:1, unhandled system error", "backend_error", "NCCL_DEBUG=INFO"),
        ("CUDA error: invalid device ordinal", "setup_failed", "LOCAL_RANK"),
        ("Distributed package doesn't have NCCL built in", "setup_failed", "CUDA build"),
        ("trying to initialize the default process group twice!", "setup_failed", "is_initialized"),
        ("'DistributedDataParallel' object has no attribute 'generate'", "rejected_call", ".module"),
        (
            "This assert indicates that your module has parameters that were not used",
            "sharding_error",
            "ZeRO",
        ),
        ("Forward order differs across ranks: rank 0 is all-gathering", "collective_mismatch", "FSDP"),
        ("Must flatten tensors with uniform dtype but got", "sharding_error", "differ in type"),
        ("Must flatten tensors with uniform `requires_grad` when", "sharding_error", "use_orig_params"),
        ("fully_shard doesn't support scalar parameters.", "sharding_error", "(1,)"),
        ("FSDP state has already been lazily initialized for a", "sharding_error", "outermost"),
        ("aten.mm.default: got mixed torch.Tensor and DTensor", "sharding_error", "not gathered"),
        ("Cannot writeback when the parameter shape changes", "sharding_error", "replaced"),
        ("Inconsistent compute device and `device_id` on rank 1", "sharding_error", "set_device"),
        ("Expects storage to be allocated", "sharding_error", "hooks"),
        ("Detected a disagreement on list length between rank0 and", "collective_mismatch", "ZeRO-3"),
        ("The parameter 7 has already been reduced.", "sharding_error", "use_reentrant=False"),
        ("tracing error at step 4: ", "sharding_error", "prefetch"),
        ("AssertionError: {'id': 3, 'status': 'INFLIGHT'}", "sharding_error", "not gathered"),
        ("no_sync context manager is incompatible with gradient partitioning", "sharding_error", "no_sync"),
        ("Check batch related parameters.", "sharding_error", "train_batch_size"),
        ("Current loss scale already at minimum", "sharding_error", "bf16"),
    ],
)
def test_wording_alone(error, failure, words):
    check(raised(f"RuntimeError: {error}"), failure, [], words)


def new_group_timeout():
    frames = [(C10D, "new_group"), (C10D, "_new_process_group_helper")]
    return raised(STORE + "wait timeout after 9ms, keys: /default_pg/0//1//cpu//0/1", frames, rank=0)


CASES = {
    "buffer": (raised(IN_PLACE + " is at version 4"), "changed_in_place", [], "may be DDP's broadcast"),
    "ungathered": (raised("RuntimeError: 'weight' must be 2-D", FSDP), "sharding_error", [], "may have"),
    "shared GPU": (
        raised("RuntimeError: NCCL error in: a.cpp\nncclInvalidUsage: a\nDuplicate GPU detected : rank 1"),
        "setup_failed",
        [1],
        "set_device",
    ),
    "new_group": (new_group_timeout(), "hang", [], "a rank did not call new_group"),
    "Gloo's start": (
        raised(STORE + "wait timeout after 9ms, keys: /0//cpu//0/3", [(C10D, "init_process_group")], 0),
        "hang",
        [3],
        "rank 3 did not call init_process_group",
    ),
    "too few clients": (
        raised(STORE + "Timed out after 9 seconds waiting for clients. 1/2 clients joined.", rank=0),
        "hang",
        [],
        "did not call init_process_group",
    ),
    "bare store": ("RuntimeError: Socket Timeout\n", "hang", [], "in the store"),
    "store's warning": ("[c10d] waitForInput: socket S() timed out after 9ms\n", "hang", [], "in the store"),
    "first collective": (
        raised(COMMUNICATOR.format(1, "wait timeout after 9ms"), CONSTRUCTOR),
        "hang",
        [0],
        "rank 0 never came to the group's first collective, in DDP's constructor",
    ),
    "first collective of a subgroup": (
        raised(COMMUNICATOR.format(1, "Socket Timeout"), rank=5),
        "hang",
        [],
        "member 0 of that group",
    ),
    "store gone": (
        raised(COMMUNICATOR.format(1, "Connection reset by peer")),
        "peer_lost",
        [0],
        "rank 0 went away",
    ),
    "stuck watchdog": ("[Rank 1] ProcessGroupNCCL's watchdog got stuck for 480 s\n", "hang", [], "stalled"),
    "barrier": (timeout(0, elements=1) + timeout(1), "collective_mismatch", [], "may be NCCL's barrier"),
    "garbage size": (
        raised(HUGE + "more than 1EB memory.", GATHER_OBJECT) + timeout(0),
        "collective_mismatch",
        [],
        "rank 1: in all_gather_object, from /project/train.py:7",
    ),
    "garbage bytes": (
        raised("_pickle.UnpicklingError: invalid load key", GATHER_OBJECT),
        "collective_mismatch",
        [],
        "another's data",
    ),
    "garbage after a timeout": (
        timeout(0) + timeout(1) + raised(HUGE + "more than 1EB memory.", GATHER_OBJECT),
        "hang",
        [],
        "timed out",
    ),
    "a real lack of memory": (
        raised(HUGE + "2.00 GiB.", GATHER_OBJECT) + timeout(0),
        "out_of_memory",
        [1],
        "less memory",
    ),
    "sharded ranks part": (
        timeout(0, "_ALLGATHER_BASE") + timeout(1, "_ALLGATHER_BASE") + timeout(2, "_REDUCE_SCATTER_BASE"),
        "collective_mismatch",
        [2],
        "the same modules in the same order",
    ),
    "ZeRO's warning": (
        "Invalidate trace cache @ step 3: expected module 2\n" + timeout(0),
        "hang",
        [],
        "order of the modules changes",
    ),
    "the watchdog's stack": (
        timeout(0) + "[rank0]:[E1 a.cpp:1] Stack trace of the failed collective: \n"
        f"#0 all_reduce from /venv/site-packages/{C10D}:1\n"
        "#1 step from /venv/site-packages/deepspeed/runtime/engine.py:1\n#2 main from /project/train.py:7\n",
        "hang",
        [],
        "in DeepSpeed, from /project/train.py:7",
    ),
    "one node of two": (timeout(2) + timeout(3), "hang", [], "does not show which rank"),
    "known error first": (
        raised("RuntimeError: Tensors must be contiguous") + timeout(0),
        "rejected_call",
        [1],
        "left waiting",
    ),
    "unknown error first": (
        raised("RuntimeError: new wording") + timeout(0),
        "other_error",
        [1],
        "whether DDP has a part in it is not known",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_error_in_its_context(case):
    check(*CASES[case])


@pytest.mark.parametrize(
    "log",
    [
        raised("RuntimeError: new wording"),
        raised(IN_PLACE + ", which is output 0 of ReluBackward0, is at version 1"),
        raised("RuntimeError: 'weight' must be 2-D"),
        raised("EOFError: Ran out of input"),
        raised("OSError: socket timeout", [("urllib3/connection.py", "read")]),
        raised('RuntimeError: a INTERNAL ASSERT FAILED at "aten/Copy.cpp":1'),
        "[c10d] waitForInput: socket S() timed out after 9ms\n" + raised("KeyError: 1"),
        "[E socket.cpp:1] The server socket has failed to listen on any local network address.\n"
        + raised("KeyError: 1"),
    ],
    ids=["new", "activation", "not sharded", "file", "download", "assert", "survived wait", "survived bind"],
)
def test_an_unknown_error_is_not_known_and_does_not_clear_ddp(log):
    status, output, errors = explain("-", stdin=log.encode())
    assert (status, output) == (2, "")
    assert "not known, nor whether DDP has a part in it" in errors
    assert log.splitlines()[-1].removeprefix("[rank1]: ") in errors
