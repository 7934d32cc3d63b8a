"""Trees deeper than Python's recursion limit, or than the longest path."""

import os

from pybatchd.common.platform.user_files import remove_tree


def test_a_tree_deeper_than_the_longest_path_is_removed_but_not_what_it_links_to(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "file").touch()
    folder = os.open(tmp_path, os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("d", dir_fd=folder)
        parent, folder = folder, os.open("d", os.O_RDONLY, dir_fd=folder)
        os.close(parent)
    os.symlink(tmp_path / "kept", "link", dir_fd=folder)
    os.fchmod(folder, 0)
    os.close(folder)
    remove_tree(str(tmp_path / "d"))
    assert [path.name for path in tmp_path.rglob("*")] == ["kept", "file"]


def test_a_deep_tree_travels_out_and_in_again_and_its_sandboxes_go(pool):
    deepest = "d/" * 1200
    try:
        pool.start()
        for script, lines in (
            (f"mkdir -p {deepest} && echo found > {deepest}x", "transfer_output_files = d"),
            (f"cp {deepest}x copy", "transfer_input_files = d"),
        ):
            cluster = pool.submit(f"shell = {script}\nshould_transfer_files = YES\n{lines}\nqueue")
            assert pool.wait_for_history(cluster)["ExitCode"] == 0
        assert pool.read("copy") == "found\n"
        assert list(pool.home.execute_folder.glob("dir_*")) == []
    finally:
        remove_tree(str(pool.work / "d"))
