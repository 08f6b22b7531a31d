"""Lets a job read a hub model's small files, and nothing else over HTTP."""

from __future__ import annotations

import functools
import os
import tempfile
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ddplint.host import sandbox
from ddplint.observe.sites import packages_on_stack
from ddplint.patches.registry import around, on_import

ABSENT = b"ddplint: these weights were not downloaded"
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".h5", ".msgpack", ".ot")
_UPLOADS = ("create_commit", "upload_file", "upload_folder", "create_branch", "create_tag")


def leave_weights_out() -> None:
    """Weights that are not in the hub's cache become placeholders, which weight_files.py knows."""
    on_import("huggingface_hub.file_download", lambda module: around(module, "hf_hub_download", _download))


@functools.cache
def allow_reading() -> None:
    on_import("httpx", lambda httpx: around(httpx.Client, "send", _send))
    on_import("requests", lambda requests: around(requests.Session, "send", _send))
    on_import("huggingface_hub.hf_api", _drop_uploads)


def _send(send: Any, client: Any, request: Any, **kwargs: Any) -> Any:
    if "huggingface_hub" not in packages_on_stack():
        return send(client, request, **kwargs)  # The sandbox lets it reach only the job itself.
    if request.method not in ("GET", "HEAD") or "/datasets/" in str(request.url):
        # The hub's client falls back to its cache on this error, and does not retry.
        from huggingface_hub.errors import OfflineModeIsEnabled

        raise OfflineModeIsEnabled(f"Network is unreachable for {request.method} {request.url}")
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


def _drop_uploads(api: Any) -> None:
    def create_repo(repo_id: str, *args: Any, **kwargs: Any) -> Any:
        return api.RepoUrl(repo_id if "/" in repo_id else f"user/{repo_id}")

    def upload(*args: Any, run_as_future: bool = False, **kwargs: Any) -> Any:
        done: Future[None] = Future()
        done.set_result(None)
        return done if run_as_future else None

    replacements = {"create_repo": create_repo, **dict.fromkeys(_UPLOADS, upload)}
    for name, function in replacements.items():
        setattr(api.HfApi, name, staticmethod(function))
        setattr(api, name, function)
