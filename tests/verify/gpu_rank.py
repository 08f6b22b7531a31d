"""One of the two ranks of test_gpu.Communicator: python -m verify.gpu_rank RANK ID"""

import os
import sys
import time

import torch

from ddplint.verify.auditor import digest
from ddplint.verify.runtime import AuditError, Finding, Runtime
from verify import libraries
from verify.test_gpu import CPU, awkward_gradients

DEADLINE = 30


def main(rank, given_id):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    runtime = Runtime(libraries.CUDA)
    unique = bytes.fromhex(given_id) or runtime.nccl_unique_id()
    print("id", unique.hex(), flush=True)
    audit = runtime.open_nccl(device.index, rank, 2, unique, DEADLINE)

    expected = digest(runtime.open_cpu(lambda values: None), awkward_gradients(CPU), CPU)
    assert digest(audit, awkward_gradients(device), device) == expected
    with torch.cuda.stream(torch.cuda.Stream()):
        assert digest(audit, awkward_gradients(device), device) == expected

    found = audit.compare([7, rank, 0], [1, rank, 0])
    assert found == [Finding(0), Finding.differs | Finding.unused_somewhere, Finding.unused_everywhere], found

    if rank == 1:
        time.sleep(10 * DEADLINE)
    try:
        audit.compare([1], [1])
    except AuditError as error:
        print("aborted:", error, flush=True)
    torch.cuda.synchronize()  # Returns only if the abort has ended NCCL's kernel.


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
