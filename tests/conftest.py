import pytest

pytest.register_assert_rewrite("support")

from support.pool import Pool  # noqa: E402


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
