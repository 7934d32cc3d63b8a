import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

if sys.platform == "win32":
    from support.windows_pool import WindowsPool as Pool
else:
    from support.pool import Pool

# Without cached bytecode, every daemon and command of every test would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell ignores Ctrl-C for what it starts in the background, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="also run the tests that install things or need root"
    )
    parser.addoption("--no-skips", action="store_true", help="fail if a test that is not optional skips")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def may_skip(report):
    # The recorded cases are not in the repository, and a module that skips as a whole carries no marker.
    if report.when == "collect":
        return report.nodeid.startswith("tests/conformance/")
    return "optional" in report.keywords


def pytest_sessionfinish(session):
    if session.config.getoption("--no-skips") and not hasattr(session.config, "workerinput"):
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        skipped = [each for each in reporter.stats.get("skipped", []) if not may_skip(each)]
        if skipped:
            reporter.write_line(f"\n{len(skipped)} skipped, which --no-skips makes a failure", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def pool(tmp_path):
    """A pool's folder with nothing started yet. Whatever the test starts is stopped afterwards."""
    pool = Pool(tmp_path)
    yield pool
    for path in sorted(pool.home.log_folder.iterdir()):
        # pytest shows this only for a test that failed.
        if path.is_file():
            print(f"--- {path.name}", *path.read_text("utf-8", "replace").splitlines()[-25:], sep="\n")
    assert pool.close() == [], "`pymaster stop` left processes behind"


@pytest.fixture(scope="session")
def short_folder():
    """Makes folders for programs that put Unix sockets there, whose paths have about 100 bytes at most."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as parent:
        yield lambda: Path(tempfile.mkdtemp(dir=parent))
