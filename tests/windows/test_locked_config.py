"""Any user who may read a file can lock its bytes against other readers."""

from pybatchd.common.config import load_config


def test_a_config_file_is_read_while_a_user_holds_a_lock_on_its_bytes(tmp_path):
    import msvcrt

    path = tmp_path / "config.d" / "site.conf"
    path.parent.mkdir()
    path.write_text("NUM_CPUS = 3\n", encoding="utf-8")
    with path.open("rb") as held:
        msvcrt.locking(held.fileno(), msvcrt.LK_NBLCK, 2**31 - 1)
        assert load_config(tmp_path, environment={}).integer("NUM_CPUS") == 3
