"""What a backup covers, which files `pymaster restore` refuses, and backups at intervals."""

import contextlib
import io
import os
import sqlite3
import tarfile
import threading

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.members import QueryHosts
from pybatchd.daemons.runtime.stored_files import read_or_set_aside
from pybatchd.hosts import backups
from pybatchd.hosts.backup_files import open_backup, unpack
from pybatchd.hosts.backups import back_up
from pybatchd.rpc.connect import connect
from support.waiting import wait_until


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "old")
    home.create()
    return home


def test_a_backup_has_the_charts_but_no_login_that_could_be_revoked_later(home, tmp_path):
    home.logins_folder.mkdir()
    (home.logins_folder / "ann.json").write_text("[]")
    (home.state_folder / "pool-use.sqlite").touch()
    back_up(home, tmp_path / "pool.tar")
    with tarfile.open(tmp_path / "pool.tar") as archive:
        assert [each.name for each in archive if each.isreg()] == ["state/pool-use.sqlite"]


def test_a_database_of_any_name_and_place_is_copied_with_its_latest_commit(home, tmp_path):
    (home.path / "charts").mkdir()
    (home.spool_folder / "results.sqlite-wal").write_bytes(b"a user's file")
    with contextlib.closing(sqlite3.connect(home.path / "charts/series", isolation_level=None)) as live:
        live.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (7);")
        back_up(home, tmp_path / "pool.tar")
    new = Home(tmp_path / "new")
    new.create()

    with open_backup(tmp_path / "pool.tar") as backup:
        unpack(backup, new)

    assert [path.name for path in (new.path / "charts").iterdir()] == ["series"]
    with contextlib.closing(sqlite3.connect(new.path / "charts/series")) as copy:
        assert copy.execute("SELECT n FROM t").fetchall() == [(7,)]
    assert (new.spool_folder / "results.sqlite-wal").read_bytes() == b"a user's file"


def test_a_link_that_a_job_turns_into_a_folder_during_the_backup_does_not_spoil_it(
    home, tmp_path, monkeypatch
):
    (changing := home.spool_folder / "1.0/latest").parent.mkdir()
    changing.symlink_to("elsewhere")

    def paths(home):
        yield from backups._walk(home.spool_folder)
        changing.unlink()
        (changing / "deeper").mkdir(parents=True)
        (changing / "deeper/file").touch()
        for top in backups.stored_entries(home):
            yield from backups._walk(top)

    monkeypatch.setattr(backups, "_in_order_of_copying", paths)
    back_up(home, tmp_path / "pool.tar")

    with open_backup(tmp_path / "pool.tar") as backup:
        assert [name for name in backup.archive.getnames() if "latest" in name] == ["spool/1.0/latest"]


def test_a_backup_that_is_cut_short_at_any_block_is_refused(home, tmp_path):
    (home.state_folder / "usage.json").write_bytes(b"1" * 2000)
    back_up(home, tmp_path / "pool.tar")
    whole = (tmp_path / "pool.tar").read_bytes()
    for size in range(0, len(whole.rstrip(b"\0")) + 512, 512):
        (tmp_path / "cut.tar").write_bytes(whole[:size])
        with pytest.raises(UserError, match="not a whole backup"), open_backup(tmp_path / "cut.tar"):
            pass


@pytest.mark.parametrize("name", ["../outside", "/outside", "state/link/file"])
def test_an_entry_that_leads_out_of_the_pools_folder_is_refused(tmp_path, name):
    link = tarfile.TarInfo("state/link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(UserError, match=r"outside the pool|behind a link"), open_backup(tmp_path / "bad.tar"):
        pass


def test_a_file_that_the_daemon_may_not_read_is_neither_called_damaged_nor_moved(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    (path := tmp_path / "usage.json").touch()
    monkeypatch.setattr(type(path), "read_bytes", refuse)
    with pytest.raises(UserError, match="may not read"):
        read_or_set_aside(path, dict, "")
    assert path.exists()


def test_one_setting_keeps_backups_that_replace_a_used_pool_only_with_force(pool):
    folder = pool.folder / "absent" / "backups"
    pool.start(
        f"DAEMON_LIST = MASTER COLLECTOR SCHEDD\nBACKUP_DIR = {folder}\nBACKUP_INTERVAL = 1\nMAX_BACKUPS = 1"
    )
    with connect(pool.home, "collector") as collector:
        wait_until(lambda: collector.ask(QueryHosts()).members[0].health == "backup fails")
    cluster = pool.submit("executable = /bin/true\nqueue")
    folder.parent.mkdir()
    first, *_ = wait_until(lambda: sorted(folder.glob("*.tar")))
    wait_until(lambda: not first.exists(), "a newer backup to push the first out")
    pool.run("pymaster", "stop")
    backup = max(folder.glob("*.tar"))

    assert "--force" in pool.run("pymaster", "restore", backup, status=1).stderr
    pool.run("pymaster", "restore", "--force", backup)

    assert [job["ClusterId"] for job in pool.queue()] == [cluster]
    assert len(list(pool.home.run_folder.glob("before-restore-*/state/queue.sqlite"))) == 1


def test_a_restore_syncs_every_file_several_at_once_and_fails_if_a_sync_does(home, tmp_path, monkeypatch):
    for number in range(100):
        (home.spool_folder / str(number)).write_bytes(bytes(number))
    back_up(home, tmp_path / "pool.tar")
    pair, sizes = threading.Barrier(2, timeout=30), []

    def sync(descriptor):
        pair.wait()
        sizes.append(size := os.fstat(descriptor).st_size)
        if size == 99:
            raise OSError("the disk failed")

    (new := Home(tmp_path / "new")).create()
    with open_backup(tmp_path / "pool.tar") as backup:
        backup.archive.members.sort(key=lambda entry: entry.size)
        monkeypatch.setattr(os, "fsync", sync)
        with pytest.raises(OSError, match="the disk failed"):
            unpack(backup, new)
    assert sorted(sizes) == list(range(100))
