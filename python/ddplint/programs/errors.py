"""Words a script's failure, with what the user can do about the common ones."""

from __future__ import annotations

import re

from ddplint.programs import job

_MISSING_DATA = (
    "That is not on this machine, and ddplint downloads only a model's configuration and tokenizer. Point "
    "the script at a small sample with the same layout, or use its option for synthetic data."
)
_CUDA_ONLY = (
    "That needs a CUDA-only kernel for which ddplint has no stand-in. Choose the script's plain torch "
    "implementation for the check."
)
_DEEPSPEED = "If DeepSpeed trains the model, it takes DDP's place and cannot be checked. If not, install it."
_HINTS = {
    r"No module named 'deepspeed|DeepSpeed is not": _DEEPSPEED,
    r"^(ModuleNotFound|Import)Error": "Install it, or let --python name the environment that you train in.",
    r"'CPU' backend|[Tt]riton|NVIDIA driver|CUDA (tensor|device|error)|on CUDA|No CUDA": _CUDA_ONLY,
    r"^(FileNotFound|NotADirectory|Connection|URL)\w*Error|Network is unreachable|[Dd]ataset not found|"
    r"couldn't connect|DatasetNotFound|LocalEntryNotFound": _MISSING_DATA,
    r"machine only has|\d+ (GPU|device)s": "--nproc-per-node sets how many GPUs the script sees.",
}


def explain(error: BaseException) -> str:
    text = job.explain(error).replace("the job", "the script", 1)
    summary = f"{type(error).__name__}: {error}"
    hint = next((hint for pattern, hint in _HINTS.items() if re.search(pattern, summary)), None)
    headline, _, rest = text.partition("\n")
    return "\n".join(filter(None, (headline, hint, rest)))
