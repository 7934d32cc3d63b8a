import shutil

import pytest

from support.dags import Dags
from support.pool import Pool


@pytest.fixture(scope="session")
def shared_pool(tmp_path_factory):
    pool = Pool(tmp_path_factory.mktemp("dags")).start()
    yield pool
    assert pool.close() == [], "`pymaster stop` left processes behind"


@pytest.fixture
def dags(shared_pool):
    """An empty folder of the user's, on a pool that the tests share."""
    pool = shared_pool
    shutil.rmtree(pool.work)
    pool.work.mkdir()
    yield Dags(pool)
    # pytest shows this only for a test that failed.
    print(pool.read("flow.dag.dagman.out"), pool.read("flow.dag.lib.err"))
    if pool.queue():
        pool.run("pyrm", "-all", status=None)
        pool.run("pyrm", "-forcex", "-all", status=None)
        pool.wait_for_empty_queue()
