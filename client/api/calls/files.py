"""The files of calls, which stay in a private folder of the caller's until their outcome is fetched.

Each submit has a folder. It holds the function, three files for each job, and the ids of its batch and its
cluster. Nothing outside these folders is ever unpickled, whatever a job's ad says.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import io
import marshal
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from pybatchd.api.calls import runner
from pybatchd.api.values import Raw, Value
from pybatchd.common.macros import literal
from pybatchd.common.platform.account import user_data_folder
from pybatchd.rpc.connect import Target

Arguments = tuple[Sequence[Any], Mapping[str, Any]]
_IDS = "ids"
_FUNCTION = "pybatchd-function"
_STREAMS = {"input": "call-in", "output": "call-out", "error": "call-err"}


class Outcome(NamedTuple):
    """What a job left. `value` is the pickled result or exception, and None if the call did not end."""

    printed: str
    errors: str
    traceback: str
    value: bytes | None


def calls_folder(target: Target, schedd_name: str) -> Path:
    if not target.home.is_system:
        return target.home.path / "calls" / hashlib.sha256(schedd_name.encode()).hexdigest()[:8]
    key = os.fsencode(target.home.path / schedd_name)
    return Path(user_data_folder(), "pybatchd-calls", hashlib.sha256(key).hexdigest()[:8])


@cache
def _runner_source() -> bytes:
    return inspect.getsource(runner).encode()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # cloudpickle drops the name of a function's file, which the job's traceback should show.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _dumps(value: object) -> bytes:
    pickled = io.BytesIO()
    _Pickler(pickled).dump(value)
    return pickled.getvalue()


class CallFiles:
    """The folder of one submit."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.function_file = folder / _FUNCTION

    @classmethod
    def create(cls, parent: Path) -> CallFiles:
        parent.mkdir(parents=True, exist_ok=True)
        return cls(Path(tempfile.mkdtemp(prefix="", dir=parent)))

    @classmethod
    def of_batch(cls, parent: Path, batch: int) -> Iterator[tuple[int, CallFiles]]:
        """Yield the cluster and the files of each submit of the batch."""
        for path in parent.glob(f"*/{_IDS}"):
            with contextlib.suppress(FileNotFoundError, ValueError):
                cluster, its_batch = map(int, path.read_bytes().split())
                if its_batch == batch:
                    yield cluster, cls(path.parent)

    @classmethod
    def unchanged_since(cls, parent: Path, moment: float) -> Iterator[tuple[int, CallFiles]]:
        """Yield the cluster and the files of each old submit. The cluster is 0 if none was noted."""
        for folder in parent.glob("*"):
            with contextlib.suppress(FileNotFoundError, ValueError):
                if folder.stat().st_mtime < moment:
                    ids = (folder / _IDS).read_bytes().split() if (folder / _IDS).exists() else []
                    yield int(ids[0]) if ids else 0, cls(folder)

    def write(
        self, function: Callable[..., Any], jobs: Iterable[Sequence[Arguments]], is_chunked: bool
    ) -> int:
        """Store the function and the calls of each job, and return the number of jobs."""
        self.function_file.write_bytes(_dumps(function))
        module_path = [each for each in sys.path if isinstance(each, str)]
        header = pickle.dumps((sys.version_info[:2], module_path, str(self.function_file), is_chunked))
        count = 0
        for count, calls in enumerate(jobs, 1):
            self._path("input", count - 1).write_bytes(_runner_source() + header + _dumps(calls))
        return count

    def keywords(self) -> dict[str, Value]:
        """Return the submit keywords that run these calls."""
        streams = {
            keyword: Raw(f'"{literal(str(self.folder / name))}.$(Process)"')
            for keyword, name in _STREAMS.items()
        }
        # -P keeps files in the working folder from replacing the modules that the runner imports.
        start = ["-P", "-c", f"import sys; exec(sys.stdin.buffer.read({len(_runner_source())}))"]
        return {"executable": sys.executable, "transfer_executable": False, "arguments": start, **streams}

    def note_ids(self, cluster: int, batch: int) -> None:
        (self.folder / _IDS).write_bytes(b"%d %d\n" % (cluster, batch))

    def unfetched(self) -> list[int]:
        return sorted(int(path.suffix[1:]) for path in self.folder.glob(f"{_STREAMS['input']}.*"))

    def outcome(self, proc: int) -> Outcome:
        printed, _, rest = self._read("output", proc).partition(runner.MARK)
        parts = io.BytesIO(rest)
        trace, value = _sized_part(parts), _sized_part(parts)
        errors = self._read("error", proc).replace(b"\r\n", b"\n").removesuffix(trace or b"")
        return Outcome(_text(printed), _text(errors), _text(trace or b""), value)

    def discard(self, proc: int) -> None:
        """Delete one job's files, and the folder after the last job's."""
        for stream in _STREAMS:
            with contextlib.suppress(OSError):
                self._path(stream, proc).unlink()
        # Listing a large folder is slow, and a neighbouring call mostly shows that this was not the last.
        if any(self._path("input", each).exists() for each in (proc + 1, proc - 1)):
            return
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            if any(entry.name.startswith(_STREAMS["input"]) for entry in entries):
                return
        self.discard_all()

    def discard_all(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, stream: str, proc: int) -> Path:
        return self.folder / f"{_STREAMS[stream]}.{proc}"

    def _read(self, stream: str, proc: int) -> bytes:
        try:
            return self._path(stream, proc).read_bytes()
        except FileNotFoundError:
            return b""


def _sized_part(parts: io.BytesIO) -> bytes | None:
    """Read a length and that many bytes. Return None if they were cut short."""
    prefix = parts.read(runner.SIZE_BYTES)
    size = int.from_bytes(prefix, "big")
    part = parts.read(min(size, sys.maxsize))
    return part if len(prefix) == runner.SIZE_BYTES and len(part) == size else None


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
