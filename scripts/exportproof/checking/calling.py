"""The caller's side of a check: hand everything to a fresh process, and wait for its summary."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from exportproof.checking.examples import Examples
from exportproof.checking.relay import Relay
from exportproof.checking.request import REFUSAL, REQUEST, SUMMARY, Port, Request
from exportproof.checking.result import Result
from exportproof.errors import ExportproofError
from exportproof.locations import LAUNCHER
from exportproof.processes import ending
from exportproof.records import files
from exportproof.records.summary import Summary
from exportproof.workers.environment import HUGE_PAGES, ONE_THREAD


def check(source: Any, port: Any, cases: Any, keys: Mapping[str, Any]) -> Result:
    if "artifacts" in keys:
        raise ExportproofError("check() takes no `artifacts`: give those as its `port`.")
    return Result(summary_of(source, port, cases, keys, is_shown=False))


def summary_of(
    source: Any, port: Any, cases: Any, keys: Mapping[str, Any], is_shown: bool
) -> Summary:
    """If it `is_shown`, each step prints a line."""
    with tempfile.TemporaryDirectory(prefix="exportproof-") as scratch:
        folder = Path(scratch).resolve()
        with contextlib.closing(Relay(folder)) as relay:
            request = _request(source, port, cases, dict(keys), folder, relay)
            (folder / REQUEST).write_bytes(msgspec.json.encode(request, enc_hook=_plain))
            _run(folder, relay, is_shown)
        if (folder / REFUSAL).exists():
            raise ExportproofError((folder / REFUSAL).read_text())
        return files.read(folder / SUMMARY, Summary)


def _request(
    source: Any, port: Any, cases: Any, keys: dict[str, Any], folder: Path, relay: Relay
) -> Request:
    is_in_memory = not (source is None or _is_path(source))
    if is_in_memory:
        from exportproof.checking import copying  # it needs torch

        source = copying.eager(source)
    examples = None
    if not (cases is None or _is_path(cases)):
        examples = Examples(cases, source if is_in_memory else None)
        cases = examples.save(folder / "cases")
    keys |= {} if cases is None else {"cases": os.fspath(cases)}
    listed = [] if port is None else port if isinstance(port, list | tuple) else [port]
    form = examples.form if examples else None

    def offer(function: Any) -> str:
        from exportproof.checking.callables import CallablePort  # it needs torch

        return relay.offer(CallablePort(function, form, source))

    ports = [_port(one, offer) for one in listed]
    if not is_in_memory:
        written = None if source is None else os.fspath(source)
        return Request(Path(written or "model").name, written, ports, keys)
    builder = copying.save(source, form, folder)
    described = (None, None) if examples else copying.save_settings(source, folder / "settings")
    return Request(type(source).__name__, builder, ports, keys, *described)


def _port(port: Any, offer: Callable[[Any], str]) -> Port:
    if isinstance(port, Mapping):
        keys = dict(port)
    elif _is_path(port):
        keys = {"python" if ".py:" in os.fspath(port) else "path": port}
    elif callable(port):
        keys = {"python": port}
    else:
        raise ExportproofError(
            f"A port is a path, a callable or a list of those, and not {type(port).__name__}."
        )
    if callable(function := keys.get("python")):
        name = getattr(function, "__name__", type(function).__name__)
        return Port(name, keys | {"python": offer(function)})
    written = str(keys.get("path") or keys.get("python") or keys.get("format") or "port")
    return Port(Path(written.partition(".py:")[0]).stem, keys)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _plain(value: Any) -> object:
    if _is_path(value):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # such as a tolerance that numpy worked out
        return value.tolist()
    raise ExportproofError(
        f"A setting must be what a config can hold, and not {type(value).__name__}."
    )


def _run(folder: Path, relay: Relay, is_shown: bool) -> None:
    (folder / "tmp").mkdir()  # so that what a killed step leaves goes too
    own = ONE_THREAD | {"TMPDIR": str(folder / "tmp")}
    with (folder / "runner.log").open("w+", errors="replace") as log:
        runner = subprocess.Popen(
            [sys.executable, LAUNCHER, "exportproof.checking.runner", folder],
            stdin=subprocess.PIPE,  # closed by the kernel if we are killed, which ends the runner
            stdout=log,
            stderr=None if is_shown else log,
            env=HUGE_PAGES | os.environ | own,
            start_new_session=True,
        )
        with runner:
            try:
                while runner.poll() is None:
                    relay.serve(seconds=0.02)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(runner.pid, signal.SIGKILL)
        if runner.returncode:
            log.seek(0)
            last = log.read()[-2000:]
            raise ExportproofError(f"The check {ending(runner.returncode, 0)}\n{last}".strip())
