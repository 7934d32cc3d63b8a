import pytest

from support.submitting import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
