"""One running pool for all the tests of a module, each of which works in a folder of its own."""

import pytest

from support.pool import Pool


@pytest.fixture(scope="module")
def module_pool(tmp_path_factory):
    pool = Pool(tmp_path_factory.mktemp("shared"))
    try:
        yield pool.start()
    finally:
        assert pool.close() == [], "`pymaster stop` left processes behind"


@pytest.fixture
def running(module_pool, tmp_path, monkeypatch):
    module_pool.work = tmp_path
    monkeypatch.chdir(tmp_path)
    yield module_pool
    if module_pool.queue():
        module_pool.run("pyrm", "-all", status=None)
        module_pool.wait_for_empty_queue()
