"""Reading part of a running job's output for pytail. It blocks, so it runs in a thread."""

from __future__ import annotations

import errno
import os
import stat

from pybatchd.common.platform.user_files import open_without_waiting
from pybatchd.common.transfer.packing import BATCH_BYTES
from pybatchd.common.wire.messages.runs import OutputRead, ReadOutput
from pybatchd.daemons.starter.plan import Plan


def read_output(request: ReadOutput, plan: Plan, sandbox: str) -> OutputRead:
    try:
        with open(_path(request.name, plan, sandbox), "rb", opener=open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "It is not a plain file")
            start = _start(request.offset, status.st_size)
            file.seek(start)
            data = file.read(min(max(request.max_bytes, 0), BATCH_BYTES))
    except (OSError, ValueError) as error:
        problem = f"cannot read the job's {request.name[:200]}: {getattr(error, 'strerror', error)}."
        return OutputRead(request.run, request.request, problem=problem)
    return OutputRead(request.run, request.request, data, start + len(data))


def _start(offset: int, size: int) -> int:
    if offset < 0:
        return max(size + offset, 0)
    # A file that has shrunk was begun anew.
    return offset if offset <= size else 0


def _path(name: str, plan: Plan, sandbox: str) -> str:
    if name in ("stdout", "stderr"):
        path = plan.stdout if name == "stdout" else plan.stderr
        if not path:
            raise OSError(errno.ENOENT, "The job does not keep it")
        if not path.startswith(os.path.join(sandbox, "")) or not sandbox:
            return path
    elif sandbox:
        path = os.path.join(sandbox, name)
    else:
        raise OSError(errno.EPERM, "The job has no sandbox, so only its output and error are shown")
    path = os.path.realpath(path)
    if not path.startswith(os.path.join(os.path.realpath(sandbox), "")):
        raise OSError(errno.EPERM, "It is outside the sandbox")
    return path
