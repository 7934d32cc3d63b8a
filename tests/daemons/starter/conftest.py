import contextlib

import pytest

from support.runs import Bench


@pytest.fixture
def bench(pool):
    """Provide a test bench on which no daemon is started yet."""
    with contextlib.closing(Bench(pool)) as bench:
        yield bench


@pytest.fixture
def starter(bench):
    bench.start_starter()
    return bench


@pytest.fixture
def both(starter):
    """Provide a test bench with a running starter and shadow."""
    starter.start_shadow()
    return starter
