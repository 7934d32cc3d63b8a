import pytest

import pybatchd
from support.shared_pool import module_pool, running  # noqa: F401


@pytest.fixture
def client(running):  # noqa: F811
    with pybatchd.Pool(running.home.path) as client:
        yield client
