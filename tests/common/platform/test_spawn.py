import os
import types

from pybatchd.common.platform.job_process import Command
from pybatchd.common.platform.linux.process import spawn


def test_a_program_that_is_still_open_for_writing_starts_once_it_is_closed(tmp_path, monkeypatch):
    path = tmp_path / "job.sh"
    with open(path, "wb", buffering=0) as writer, open(os.devnull, "r+b") as null:
        writer.write(b"#!/bin/sh\nexit 7\n")
        path.chmod(0o755)
        clock = types.SimpleNamespace(time=spawn.time.time, sleep=lambda _: writer.close())
        monkeypatch.setattr(spawn, "time", clock)
        command = Command([str(path)], {}, str(tmp_path), *[null.fileno()] * 3)
        child = spawn.retry_while_busy(lambda: spawn.Child(command))
    assert child.has_exited(within_s=60)
    assert spawn.collect(child.pid).code == 7
    child.close()
