"""Checks that jobs can run on Windows, each with a real process in a Job Object."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pybatchd.common.platform.job_process import Command
from pybatchd.common.platform.windows.api.job_objects import JobObject
from pybatchd.common.platform.windows.api.user_files import remove_tree
from pybatchd.common.platform.windows.process.detached import real_python
from pybatchd.common.platform.windows.process.signals import SOFT_STOP
from pybatchd.common.platform.windows.process.spawn import Child
from pybatchd.common.platform.windows.process_tracking.tracker import keep_awake
from pybatchd.hosts.checks.check import CheckFailedError, HostCheck, attempt

_PATIENCE_S = 30.0
_ARGUMENTS = ["a b", "a&b", "x^y", "C:\\dir\\", "a=b,c", "wow!", "żółw"]
_REPORT = "import json, sys; print(json.dumps(sys.argv[1:]))"
_REPORT_IN_POWERSHELL = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; ConvertTo-Json -Compress -InputObject $args"
)
_LIMIT_BYTES = 64 * 2**20
_WAIT_FOR_CTRL_C = "import time; print('ready', flush=True)\nwhile True: time.sleep(0.05)"
# This program has no console, and ends when its window is gone.
_WAIT_FOR_CLOSE = """
import ctypes, time
user32, message = ctypes.WinDLL("user32"), ctypes.create_string_buffer(64)
window = user32.CreateWindowExW(0x80, "STATIC", "pybatchd", 0x90000000, -9, -9, 1, 1, None, None, None, None)
print("ready" if window else "no window could be made", flush=True)
while user32.IsWindow(window):
    if user32.PeekMessageW(message, None, 0, 0, 1):
        user32.DispatchMessageW(message)
    else:
        time.sleep(0.05)
"""
_OTHER_SOFTWARE = "See whether security software or a group policy interferes."


def try_jobs() -> Iterator[HostCheck]:
    windowed_python = str(Path(real_python()).with_name("pythonw.exe"))
    checks: list[tuple[str, Callable[[Path], str], str]] = [
        ("batch files", _try_batch_file, "Pass such values in `environment`."),
        ("percent signs", _try_percent_signs, "Pass such values in `environment`."),
        ("PowerShell", _try_powershell, "Let the execution policy allow scripts, or submit no .ps1 files."),
        ("memory limit", _try_memory_limit, "Memory is still polled. " + _OTHER_SOFTWARE),
        ("CPU time", _try_cpu_time, "Processes that end between two polls are not counted."),
        ("Ctrl-C", partial(_try_soft_stop, real_python(), _WAIT_FOR_CTRL_C), _OTHER_SOFTWARE),
        ("closing windows", partial(_try_soft_stop, windowed_python, _WAIT_FOR_CLOSE), _OTHER_SOFTWARE),
        ("long paths", _try_long_path, "Set LongPathsEnabled in the registry, or keep jobs' paths short."),
    ]
    folder = tempfile.mkdtemp(prefix="pybatchd-check-")
    try:
        for subject, action, remedy in checks:
            yield attempt(subject, partial(action, Path(folder)), remedy)
    finally:
        remove_tree(folder)
    yield attempt("staying awake", _try_staying_awake, "Turn sleep off in the power plan.")


@contextlib.contextmanager
def _running(
    folder: Path, *arguments: str, limit_bytes: int | None = None
) -> Iterator[tuple[Child, JobObject]]:
    with JobObject() as job, open(os.devnull, "rb") as nothing, (folder / "out").open("wb") as out:
        if limit_bytes:
            job.limit_memory(limit_bytes)
        streams = (nothing.fileno(), out.fileno(), out.fileno())
        with contextlib.closing(Child(Command(list(arguments), {}, str(folder), *streams), job)) as child:
            yield child, job


def _printed(folder: Path) -> str:
    return (folder / "out").read_text("utf-8-sig", "replace").strip()


def _wait_for_exit(child: Child) -> None:
    if not child.has_exited(_PATIENCE_S):
        raise CheckFailedError(f"the program had not ended after {_PATIENCE_S:g} s")


def _try_arguments(script: Path, text: str, arguments: list[str]) -> str:
    script.write_text(text, encoding="oem")
    with _running(script.parent, str(script), *arguments) as (child, _):
        _wait_for_exit(child)
    with contextlib.suppress(ValueError):
        if json.loads(_printed(script.parent)) == arguments:
            return "arguments arrive as written"
    raise CheckFailedError(f"for {arguments}, the script printed {_printed(script.parent)[:300]!r}")


def _try_batch_file(folder: Path) -> str:
    return _try_arguments(folder / "job.bat", f'@"{sys.executable}" -c "{_REPORT}" %*', _ARGUMENTS)


def _try_percent_signs(folder: Path) -> str:
    text = f'@"{sys.executable}" -c "{_REPORT}" %*'
    return _try_arguments(folder / "percent.bat", text, ["frame_%04d.png", "%PATH%"])


def _try_powershell(folder: Path) -> str:
    return _try_arguments(folder / "job.ps1", _REPORT_IN_POWERSHELL, [*_ARGUMENTS, 'say "hi"'])


def _try_memory_limit(folder: Path) -> str:
    code = f"bytes({2 * _LIMIT_BYTES})"
    with _running(folder, real_python(), "-S", "-c", code, limit_bytes=_LIMIT_BYTES) as (child, job):
        _wait_for_exit(child)
        if "MemoryError" not in _printed(folder) or not job.has_hit_memory_limit():
            raise CheckFailedError("a job took twice its limit, or its failure was not reported")
    return "a job cannot allocate past it"


def _try_cpu_time(folder: Path) -> str:
    with _running(folder, real_python(), "-S", "-c", "sum(range(10**7))") as (child, job):
        _wait_for_exit(child)
        if not sum(job.cpu_ticks()):
            raise CheckFailedError("a Job Object counts none for a process that has ended")
    return "a Job Object counts that of processes that have ended"


def _try_soft_stop(python: str, code: str, folder: Path) -> str:
    with _running(folder, python, "-S", "-c", code) as (child, _):
        deadline = time.monotonic() + _PATIENCE_S
        while not (_printed(folder) or child.has_exited(0.05)) and time.monotonic() < deadline:
            pass
        if _printed(folder) != "ready":
            raise CheckFailedError(f"the program did not start: {_printed(folder)[-300:]}")
        child.send_signal(SOFT_STOP)
        _wait_for_exit(child)
    return "it asks a job to stop"


def _try_long_path(folder: Path) -> str:
    deep = folder.joinpath(*["x" * 100] * 3)
    deep.mkdir(parents=True)
    (deep / "file").touch()
    return "a path may have more than 260 characters"


def _try_staying_awake() -> str:
    if not (keep_awake(True) and keep_awake(False)):
        raise CheckFailedError("Windows refuses the request")
    return "Windows accepts the request not to sleep"
