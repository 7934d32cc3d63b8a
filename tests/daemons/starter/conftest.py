import contextlib

import pytest

from support.runs import Bench


@pytest.fixture
def bench(pool):
    """Nothing is started yet."""
    with contextlib.closing(Bench(pool)) as bench:
        yield bench


@pytest.fixture
def starter(bench):
    bench.start_starter()
    return bench


@pytest.fixture
def both(starter):
    """A starter and a shadow."""
    starter.start_shadow()
    return starter
