import ntpath
import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pybatchd.common.base import paths

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
NAMES = ["a", "b.txt", "two words", ".", "", "é", "\udcff"]


def paths_from(roots, names, separators):
    parts = st.lists(st.tuples(st.sampled_from(names), st.sampled_from(separators)), max_size=4)
    return st.builds(
        lambda root, parts, last: root + "".join(name + gap for name, gap in parts).lstrip("/\\") + last,
        st.sampled_from(roots),
        parts,
        st.sampled_from(names),
    )


@seeded
@given(paths_from(["/"], NAMES, "/"), paths_from(["", "/"], [*NAMES, "a\\b", "c:"], "/"))
def test_a_posix_folder_resolves_as_posixpath_does(base, path):
    resolved = paths.resolve(base, path)
    assert resolved == posixpath.normpath(posixpath.join(base, path))
    assert paths.is_absolute(resolved)
    assert (paths.folder_of(resolved), paths.base_name(resolved)) == posixpath.split(resolved)


@seeded
@given(
    paths_from(["x:/", "X:\\", "\\\\server\\share\\"], NAMES, "/\\"),
    paths_from(["", "\\", "y:/", "\\\\other\\share\\"], [*NAMES, ".."], "/\\"),
)
def test_a_windows_folder_resolves_as_ntpath_does(base, path):
    resolved = paths.resolve(base, path)
    assert resolved == ntpath.normpath(ntpath.join(base, path))
    assert paths.is_absolute(resolved)
    assert paths.resolve(base, resolved) == resolved
    assert (paths.folder_of(resolved), paths.base_name(resolved)) == ntpath.split(resolved)


def test_a_parent_step_after_a_symbolic_link_leads_where_the_system_says(tmp_path):
    (tmp_path / "real" / "inner").mkdir(parents=True)
    (tmp_path / "real" / "data").write_text("found", encoding="utf-8")
    (tmp_path / "link").symlink_to(tmp_path / "real" / "inner")
    with open(paths.resolve(str(tmp_path / "link"), "../data"), encoding="utf-8") as data:
        assert data.read() == "found"


@pytest.mark.parametrize("path", ["", "a", "x:a", "./a", "1:/a", "\\a"])
def test_an_incomplete_path_is_not_absolute(path):
    assert not paths.is_absolute(path)


def test_both_null_files_are_known():
    assert [paths.is_null_file(name) for name in ("/dev/null", "NUL", "nul", "null")] == [True] * 3 + [False]
