import pytest

from support.browser import browser, page  # noqa: F401
from support.web import clear_queue, pool_with_web


@pytest.fixture(scope="module")
def shared_web(tmp_path_factory):
    with pool_with_web(tmp_path_factory.mktemp("web")) as web:
        yield web


@pytest.fixture
def web(shared_web):
    yield shared_web
    clear_queue(shared_web.pool)
