"""Lets several ranks use one GPU."""

import socket


def gpu_environment(local_rank: int, local_ranks: int, gpus: int) -> dict[str, str]:
    """NCCL refuses two ranks of one host on one GPU, so ranks that share one pose as further hosts."""
    if local_ranks <= gpus:
        return {}
    host = local_rank // gpus
    return {
        "LOCAL_RANK": str(local_rank % gpus),
        "LOCAL_WORLD_SIZE": str(min(gpus, local_ranks - host * gpus)),
        "NCCL_HOSTID": f"{socket.gethostname()}-{host}",
        "NCCL_IB_DISABLE": "1",
        "NCCL_MNNVL_ENABLE": "0",
        "NCCL_NVLS_ENABLE": "0",
    }
