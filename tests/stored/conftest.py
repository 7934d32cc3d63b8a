import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

FORMAT_2 = Path(__file__).parent / "format-2"


@pytest.fixture
def unpack(pool):
    """Fills the pool's folder from a stored host, whose keys were made for these tests alone."""

    def unpack_host(name):
        shutil.copytree(FORMAT_2 / name, pool.home.path, dirs_exist_ok=True)
        for path in (pool.home.path, *pool.home.path.rglob("*")):
            path.chmod(0o700 if path.is_dir() else 0o600)
        if (dump := pool.home.state_folder / "queue.sql").exists():
            with closing(sqlite3.connect(dump.with_suffix(".sqlite"))) as store:
                store.executescript(dump.read_text(encoding="utf-8"))
            dump.unlink()
        return pool

    return unpack_host
