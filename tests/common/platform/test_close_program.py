import os
import subprocess
import sys
import threading

import pytest

from pybatchd.common.platform.user_files import close_program


@pytest.mark.skipif(sys.platform == "win32", reason="only a fork copies descriptors")
def test_a_program_runs_although_a_forked_child_held_it_open_for_a_moment(tmp_path):
    path = str(tmp_path / "tool")
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o755)
    os.write(descriptor, b"#!/bin/sh\nexit 7\n")
    threading.Timer(0.05, os.close, [os.dup(descriptor)]).start()
    close_program(descriptor, path)
    assert subprocess.run([path], check=False).returncode == 7
