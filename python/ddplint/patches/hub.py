"""Lets a job read a hub model's small files, and nothing else over HTTP."""

from __future__ import annotations

import functools
import os
import tempfile
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ddplint.host import sandbox
from ddplint.host.dependencies import script as dependencies
from ddplint.observe.sites import packages_on_stack
from ddplint.patches import registry

ABSENT = b"ddplint: these weights were not downloaded"
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".h5", ".msgpack", ".ot")
_HUB_CLIENTS = {"huggingface_hub", "evaluate"}
"""The second fetches the code of its metrics by itself."""
_UPLOADS = ("create_commit", "upload_file", "upload_folder", "create_branch", "create_tag")


def leave_weights_out() -> None:
    """Weights that are not in the hub's cache become placeholders, which weight_files.py knows."""
    registry.wrap("huggingface_hub.file_download:hf_hub_download", _download, "weights are not needed")


@functools.cache
def allow_reading() -> None:
    for client in ("httpx:Client", "requests:Session"):
        registry.wrap(f"{client}.send", _send, "the hub's reads pass the sandbox")
    for name, function in {"create_repo": _create_repo, **dict.fromkeys(_UPLOADS, _upload)}.items():
        registry.replace(
            f"huggingface_hub.hf_api:HfApi.{name}", staticmethod(function), "nothing is uploaded"
        )
        registry.replace(f"huggingface_hub.hf_api:{name}", function, "nothing is uploaded")


def _send(send: Any, client: Any, request: Any, **kwargs: Any) -> Any:
    if _HUB_CLIENTS.isdisjoint(packages_on_stack()):
        return send(client, request, **kwargs)  # The sandbox lets it reach only the job itself.
    if request.method not in ("GET", "HEAD") or "/datasets/" in str(request.url):
        # The hub's client falls back to its cache on this error, and does not retry.
        from huggingface_hub.errors import OfflineModeIsEnabled

        raise OfflineModeIsEnabled(f"Network is unreachable for {request.method} {request.url}")
    dependencies.give_up("it asks the hub, which HF_HUB_OFFLINE=1 or a local folder avoids")
    with sandbox.bypassed():
        return send(client, request, **kwargs)


def _download(download: Any, repo_id: str, filename: str, **kwargs: Any) -> Any:
    if not filename.endswith(_WEIGHTS) or kwargs.get("repo_type") == "dataset":
        return download(repo_id, filename, **kwargs)
    try:
        return download(repo_id, filename, **{**kwargs, "local_files_only": True, "force_download": False})
    except OSError:
        placeholder = Path(tempfile.mkdtemp(), os.path.basename(filename))
        placeholder.write_bytes(ABSENT)
        return str(placeholder)


def _create_repo(repo_id: str, *args: Any, **kwargs: Any) -> Any:
    from huggingface_hub import RepoUrl

    return RepoUrl(repo_id if "/" in repo_id else f"user/{repo_id}")


def _upload(*args: Any, run_as_future: bool = False, **kwargs: Any) -> Any:
    done: Future[None] = Future()
    done.set_result(None)
    return done if run_as_future else None
