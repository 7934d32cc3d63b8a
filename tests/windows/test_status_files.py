"""A reader that keeps a status file open must not keep its writer from replacing it."""

from pybatchd.common.platform.windows.files.status_files import publish, read_published, withdraw


def test_a_file_that_is_held_open_gets_new_contents_and_is_tidied_later(tmp_path):
    path = tmp_path / "master.json"
    publish(path, b"first")
    with path.open("rb"):
        publish(path, b"second")
        (version,) = tmp_path.glob("*~*")
        with version.open("rb"):
            publish(path, b"third")
            assert read_published(path) == b"third"
        withdraw(path)
        assert read_published(path) == b""
    publish(path, b"fourth")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"fourth")
