"""Large inputs reach a real starter once, and no job gets a stale or spoiled one."""

import os
import time

import pytest

from pybatchd.common.platform.file_system import reflink
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome
from pybatchd.daemons.shadow.transfer.offers import FileHashes
from support.waiting import wait_until

MB = 2**20
SAME = "cmp asset {work}/asset"


def asset(pool, name="asset", size=MB):
    path = pool.work / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(os.urandom(size))
    return path


def cached(pool):
    return list(pool.home.execute_folder.glob("input-cache/*"))


def can_reflink(folder):
    with open(folder / "asset", "rb") as source, open(folder / "clone", "wb") as target:
        return reflink(source.fileno(), target.fileno())


def launch(bench, script=SAME, **job):
    job = job or {"TransferInput": "asset"}
    return bench.launch(script.format(work=bench.pool.work), transfer=True, **job)


def fetched_mb(bench, run):
    ended = bench.heard(RunEnded, run)
    assert (ended.outcome, ended.exit_code) == (RunOutcome.EXITED, 0), ended.reason
    return ended.input_bytes // MB


def run(bench, script=SAME, **job):
    return fetched_mb(bench, launch(bench, script, **job))


def test_slots_that_want_one_input_at_once_fetch_it_once_and_each_gets_its_own_copy(both, pool):
    asset(pool, size=8 * MB).chmod(0o750)
    script = SAME + " && test $(stat -c %a.%h asset) = 750.1"
    runs = [launch(both, script, claim=f"claim {number}", TransferInput="asset") for number in range(5)]
    assert sorted(fetched_mb(both, each) for each in runs) == [0, 0, 0, 0, 8]
    assert len(cached(pool)) == 1


def test_an_input_is_kept_by_content_and_apart_for_each_user(both, pool):
    first = asset(pool)
    assert run(both) == 1
    asset(pool, "scene/other name").write_bytes(first.read_bytes())
    assert run(both, "cmp scene/other* {work}/asset", TransferInput="scene") == 0
    assert run(both, TransferInput="asset", user="ben@lab") == 1
    # The new content has the old size and the old mtime.
    old = first.stat()
    os.utime(asset(pool), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert run(both) == 1
    first.unlink()
    assert both.heard(RunEnded, launch(both)).hold_code == 13


def test_a_hash_is_trusted_only_for_a_file_that_was_two_seconds_old_and_is_unchanged(tmp_path, monkeypatch):
    path, hashes, real_time = tmp_path / "file", FileHashes(), time.time_ns
    path.write_text("one")
    status, checksum = hashes.of(str(path), must_hash=True)
    assert hashes.of(str(path), must_hash=False)[1] == b""
    monkeypatch.setattr(time, "time_ns", lambda: real_time() + 2 * 10**9)
    assert hashes.of(str(path), True)[1] == hashes.of(str(path), False)[1] == checksum
    path.write_text("two")
    wait_until(
        lambda: (
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
            or path.stat().st_ctime_ns != status.st_ctime_ns
        )
    )
    assert hashes.of(str(path), False)[1] == b""


@pytest.mark.parametrize(
    "damage",
    [
        "cp -p $f old; printf spoiled | dd of=$f conv=notrunc; touch -r old $f; chmod 444 $f; rm old",
        "rm -rf ../input-cache",
        "rm -f $f; mkfifo $f",
    ],
)
def test_a_job_that_damages_the_cache_does_not_spoil_the_next_job(both, pool, damage):
    asset(pool).chmod(0o644)
    assert run(both) == 1
    assert run(both, f"f=$(echo ../input-cache/*); chmod u+w $f; {damage}") == 0
    assert [run(both), run(both)] == [1, 0]


def test_common_inputs_are_shared_until_a_job_changes_one_and_then_all_who_had_it_run_again(both, pool):
    asset(pool)
    asset(pool, "tools/small", 10)
    job = {"CommonInputFiles": "asset, tools"}
    shared = SAME + " && test $(stat -c %h asset) -gt 1 -a $(stat -c %h tools/small) -gt 1"
    assert run(both, **job) == 1
    if can_reflink(pool.work):
        assert run(both, SAME + " && echo mine >> asset && rm asset", **job) == run(both, **job) == 0
        return
    assert run(both, shared, **job) == 0
    waiting = "touch {work}/began; until [ -e {work}/go ]; do sleep 0.02; done; cp asset result"
    reader = launch(both, waiting, claim="another claim", **job)
    wait_until((pool.work / "began").exists)
    writer = launch(both, "chmod u+w asset; echo spoiled >> asset; touch {work}/go", **job)
    for each in (writer, reader):
        ended = both.heard(RunEnded, each)
        assert ended.outcome is RunOutcome.LOST and "changed the common input asset" in ended.reason
    assert not (pool.work / "result").exists()
    own_copy = SAME + " && echo mine >> asset && rm asset"
    assert [run(both, own_copy, **job), run(both, own_copy, **job)] == [1, 0]


def test_the_cache_keeps_the_latest_inputs_within_its_limit_and_yields_to_a_jobs_disk(bench, pool):
    bench.start_starter("INPUT_CACHE_MB = 2")
    bench.start_shadow()
    for name, size in (("a", MB), ("b", MB), ("c", MB), ("huge", 3 * MB)):
        asset(pool, name, size)
    order = ["a", "b", "a", "c", "huge", "huge", "a", "b"]
    assert [run(bench, "true", TransferInput=name) for name in order] == [1, 1, 0, 1, 3, 3, 0, 1]
    assert len(cached(pool)) == 2
    run(bench, "test ! -e ../input-cache", RequestDisk=2**40)


@pytest.mark.parametrize("setting", ["INPUT_CACHE_MB = 0", "INPUT_CACHE_LIFETIME = 0"])
def test_a_host_can_turn_the_cache_off_or_let_it_expire(bench, pool, setting):
    bench.start_starter(setting)
    bench.start_shadow()
    asset(pool)
    assert run(bench, CommonInputFiles="asset") == 1
    wait_until(lambda: not os.listdir(pool.home.execute_folder))


def test_a_checkpoints_file_wins_over_the_cached_input_of_its_name(both, pool):
    asset(pool)
    assert run(both) == 1
    script = "test $(wc -c < asset) = 4 && exit 0; echo new > asset; exit 85"
    job = {"TransferInput": "asset", "SuccessCheckpointExitCode": 85, "TransferCheckpoint": "asset"}
    job |= {"ClusterId": 99, "WantFTOnCheckpoint": True}
    assert run(both, script, **job) == 0
    assert run(both, "test $(wc -c < asset) = 4", **job) == 0
