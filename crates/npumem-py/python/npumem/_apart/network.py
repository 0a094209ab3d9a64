"""A dry run may fetch, but what it would publish is made up, and goes nowhere."""

import http.client
import io
import os
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import wrapt

from .. import _native

READING = ("GET", "HEAD")
# The hub asks these with POST, and they only read.
QUERIES = ("/paths-info/",)
SENT = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}"
)
# These may still fetch once there are results. Each goes through the same filter of methods.
FETCHERS = ("huggingface_hub", "datasets", "evaluate", "fsspec", "torch.hub", "torchvision.datasets")

TRACKERS_OFF = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_TRACKING_URI": "mlruns",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "WANDB_MODE": "disabled",
}
HUB_WRITERS = (
    "create_branch", "create_commit", "create_repo", "create_tag", "delete_branch", "delete_file", "delete_folder",
    "delete_repo", "preupload_lfs_files", "upload_file", "upload_folder", "upload_large_folder",
)  # fmt: skip


def mute() -> None:
    os.environ.update(TRACKERS_OFF)
    wrapt.wrap_function_wrapper(http.client.HTTPConnection, "putrequest", _put_request)
    wrapt.register_post_import_hook(_mute_requests, "requests.adapters")
    wrapt.register_post_import_hook(_mute_httpx, "httpx")
    wrapt.register_post_import_hook(_mute_hub, "huggingface_hub.hf_api")
    wrapt.register_post_import_hook(_mute_wandb, "wandb")


def close() -> None:
    """From the first made-up result on, even a query or another program could carry it away."""

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.sendto") and not _is_fetching() and not _is_own(arguments[1]):
            raise ConnectionRefusedError(
                f"a dry run sends nothing to {arguments[1]}, as its results are made up"
            )

    def start_offline(start: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        return start(*args, **{"preexec_fn": _leave_network, **kwargs})

    sys.addaudithook(refuse)
    if sys.platform == "linux":
        wrapt.wrap_function_wrapper(subprocess.Popen, "__init__", start_offline)
        os.system = lambda command: subprocess.call(command, shell=True) << 8


def _leave_network() -> None:
    with suppress(OSError):
        _native.leave_network()


def _is_own(address: Any) -> bool:
    """Such as `multiprocessing`'s sockets."""
    return isinstance(address, str | bytes)


def _is_fetching() -> bool:
    frame: Any = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(FETCHERS):
        frame = frame.f_back
    return frame is not None


def _publishes(method: str, url: object) -> bool:
    return method.upper() not in READING and not any(query in str(url) for query in QUERIES)


def _put_request(put: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if _publishes(*args[:2]):
        connection.close()
        ignore = lambda *_: None
        connection.sock = SimpleNamespace(
            sendall=ignore,
            settimeout=ignore,
            close=ignore,
            shutdown=ignore,
            makefile=lambda *_: io.BytesIO(SENT),
        )
    return put(*args, **kwargs)


def _mute_requests(adapters: Any) -> None:
    """It would connect first, which fails on a machine with no network."""

    def send(real: Any, _adapter: Any, args: Any, kwargs: Any) -> Any:
        if not _publishes(args[0].method, args[0].url):
            return real(*args, **kwargs)
        response = adapters.Response()
        response.status_code, response.raw, response.request = 200, io.BytesIO(b"{}"), args[0]
        return response

    wrapt.wrap_function_wrapper(adapters.HTTPAdapter, "send", send)


def _mute_httpx(httpx: Any) -> None:
    def handle(real: Any, _transport: Any, args: Any, kwargs: Any) -> Any:
        is_muted = _publishes(args[0].method, args[0].url)
        return httpx.Response(200, json={}) if is_muted else real(*args, **kwargs)

    async def handle_later(real: Any, _transport: Any, args: Any, kwargs: Any) -> Any:
        is_muted = _publishes(args[0].method, args[0].url)
        return httpx.Response(200, json={}) if is_muted else await real(*args, **kwargs)

    wrapt.wrap_function_wrapper(httpx.HTTPTransport, "handle_request", handle)
    wrapt.wrap_function_wrapper(httpx.AsyncHTTPTransport, "handle_async_request", handle_later)


class _Published(str):
    """Stands for a repository's address, a commit, or the promise of one."""

    repo_id = commit_url = pr_url = oid = "dry/run"

    def result(self) -> "_Published":
        return self

    def done(self) -> bool:
        return True


def _mute_hub(hub: Any) -> None:
    """Its uploads go through native code, and it reads their replies."""
    for owner in (hub, hub.HfApi):
        for name in HUB_WRITERS:
            setattr(owner, name, lambda *_, **__: _Published(_Published.repo_id))


def _mute_wandb(wandb: Any) -> None:
    """An argument would win over the variable."""
    disabled = lambda start, _instance, args, kwargs: start(*args, **{**kwargs, "mode": "disabled"})
    wrapt.wrap_function_wrapper(wandb, "init", disabled)
    wandb.login = lambda *_, **__: True
