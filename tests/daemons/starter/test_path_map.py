"""Folders that Windows and Linux hosts know by different names."""

import pytest

from pybatchd.common.base.path_map import parse_path_map, translate

MAP = parse_path_map(r"X:\ = /mnt/x; x:/deep = /deep/ ; /art = \\nas\our art;")


@pytest.mark.parametrize(
    ("windows", "posix"),
    [
        ("X:\\a b\\c", "/mnt/x/a b/c"),
        ("x:\\deep\\c", "/deep/c"),
        ("X:\\deeper", "/mnt/x/deeper"),
        ("\\\\nas\\our art\\scene", "/art/scene"),
    ],
)
def test_the_longest_folder_translates_a_path_both_ways(windows, posix):
    assert translate(windows, MAP, to_windows=False) == posix
    assert translate(posix, MAP, to_windows=True) == windows


def test_only_the_windows_side_ignores_case_and_other_paths_stay():
    assert translate("x:/A", MAP, to_windows=False) == "/mnt/x/A"
    for path in ("/MNT/x/a", "/mnt/xy", "relative/a", "", "Y:\\a"):
        assert translate(path, MAP, to_windows=True) == translate(path, MAP, to_windows=False) == path


def test_a_bad_path_map_entry_is_refused_by_name(pool):
    pool.configure("PATH_MAP = X: = /mnt/x; /a = /b")
    assert "/a = /b" in pool.run("pymaster", "start", status=1).stderr
