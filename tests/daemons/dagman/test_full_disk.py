"""A DAG's manager that cannot write its own files."""

import errno
import os

from pybatchd.daemons.dagman import __main__ as dagman


def test_a_manager_on_a_full_disk_says_so_without_a_traceback_and_asks_to_run_again(tmp_path, monkeypatch):
    def find_no_room(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    monkeypatch.setattr("pybatchd.daemons.runtime.daemon.lock_for_life", find_no_room)
    monkeypatch.setattr("sys.argv", ["dagman", f"--dag={tmp_path / 'flow.dag'}"])
    monkeypatch.setenv("PYBATCHD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CONDOR_ID", "7.0")
    assert dagman.main() == dagman.EXIT_UNFINISHED
    story = (tmp_path / "flow.dag.dagman.out").read_text(encoding="utf-8")
    assert "Free some space" in story and "Traceback" not in story
