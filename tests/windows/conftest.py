"""`dev.py windows` runs these: `mixed/` on Linux beside Wine, and the rest on Windows."""

import os
import sys

import pytest

from support.windows_pool import WindowsPool

collect_ignore_glob = (
    [] if sys.platform == "win32" else [os.path.join(os.path.dirname(__file__), "test_*.py")]
)
collect_ignore = [] if sys.platform == "linux" and "PYBATCHD_WINE_SCRIPTS" in os.environ else ["mixed"]


@pytest.fixture(scope="session")
def shared_pool(tmp_path_factory):
    pool = WindowsPool(tmp_path_factory.mktemp("pool"))
    try:
        yield pool.start("POLLING_INTERVAL = 1\nSTARTER_UPDATE_INTERVAL = 1")
    finally:
        pids = pool.daemon_pids()
        pool.run("pymaster", "stop")
    assert not any(map(pool.is_alive, pids))


@pytest.fixture
def pool(shared_pool, tmp_path):
    """One pool serves all tests, since starting it is slow. Each has a folder of its own."""
    shared_pool.work = tmp_path
    yield shared_pool
    for path in sorted(shared_pool.home.log_folder.glob("*.*")):
        # pytest shows this only for a test that failed.
        print(f"--- {path.name}", *path.read_text("utf-8", "replace").splitlines()[-8:], sep="\n")
    if shared_pool.queue():
        shared_pool.run("pyrm", "-all")
        shared_pool.wait_for_empty_queue()
