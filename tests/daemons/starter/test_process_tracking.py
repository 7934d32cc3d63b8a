"""The starter measures, freezes and kills a job's whole process tree, with each way of tracking it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.linux.process.processes import MARK_VARIABLE, find_process
from pybatchd.common.platform.linux.process_tracking.cgroups import possible_layouts, remove_cgroups
from pybatchd.common.platform.linux.process_tracking.job_cgroups import Cgroups
from pybatchd.common.platform.linux.process_tracking.recovery_records import RecoveryRecords
from pybatchd.common.platform.process_tracking import clear_leftover_jobs
from pybatchd.common.protocol.messages.runs import FreezeRun, RunOutcome, RunUpdate, StopCause
from support.runs import is_gone
from support.waiting import wait_until

TICK = "sh -c 'echo $$ > {0}.pid; while :; do echo >> {0}.ticks; sleep 0.01; done'"
# A child in its own session, and an orphan in another.
SCATTER = f"setsid {TICK.format('child')} & (setsid {TICK.format('orphan')} &)"
HOG = "import time; data = b'x' * ({} << 20); time.sleep({})"


@pytest.fixture(params=["tree", "cgroup_v1", "cgroup_v2"])
def tracked(request, bench, pool):
    bench.config = f"JOB_TRACKING = {request.param}\nSTARTER_UPDATE_INTERVAL = 0.05"
    if request.param != "tree" and all(f"cgroup_v{each.version}" != request.param for each in layouts(pool)):
        pytest.skip(f"this account may not create a {request.param}")
    bench.start_starter(bench.config)
    assert [line["method"] for line in pool.log("starter") if "method" in line] == [request.param]
    return bench


def layouts(pool):
    return possible_layouts(RecoveryRecords(pool.home).pool_name)


def cgroups_left(pool):
    return [folder for layout in layouts(pool) for folder in layout.folders if os.path.exists(folder)]


def python(code):
    return {"Cmd": sys.executable, "Arguments": "-S -c '" + code.replace("'", "''") + "'"}


def test_freezing_and_killing_reach_the_whole_tree_and_no_other_job(tracked, pool):
    def ticks(*names):
        return [len(pool.read(f"{name}.ticks")) for name in names]

    tracked.launch(f"(setsid {TICK.format('bystander')} &); sleep 600")
    run = tracked.launch(f"{SCATTER}; sleep 600")
    child, orphan, bystander = (
        tracked.process_in(f"{name}.pid") for name in ("child", "orphan", "bystander")
    )

    tracked.startd.send(FreezeRun(run, True))
    assert tracked.heard(RunUpdate, run, lambda update: update.frozen).freezes == 1
    # The other job's ticks are the clock.
    mark = ticks("bystander")[0]
    wait_until(lambda: ticks("bystander")[0] > mark + 3)
    frozen_at = ticks("child", "orphan")
    wait_until(lambda: ticks("bystander")[0] > mark + 15)
    assert ticks("child", "orphan") == frozen_at

    tracked.startd.send(FreezeRun(run, False))
    wait_until(lambda: all(map(int.__gt__, ticks("child", "orphan"), frozen_at)), "both to go on")

    tracked.startd.send(FreezeRun(run, True))
    tracked.heard(RunUpdate, run, lambda update: update.freezes == 2)
    assert tracked.stop(run, StopCause.REMOVE).exit_signal == 15
    assert not child.is_running() and not orphan.is_running()
    assert not is_gone(bystander)

    # A starter that is told to end takes its jobs and cgroups with it.
    tracked.starter.terminate()
    assert tracked.starter.wait() == 0
    assert is_gone(bystander) and cgroups_left(pool) == []


def test_nothing_outlives_a_job_and_all_of_its_work_is_counted(tracked, pool):
    burn = "import time\nwhile time.process_time() < 0.2: pass\nopen('burnt', 'w')"
    script = f"""
        (setsid env -i sh -c 'echo $$ > stray.pid; exec sleep 600' &)
        ({sys.executable} -S -c "{burn}" &)
        until [ -e burnt -a -e go ]; do sleep 0.02; done"""
    run = tracked.launch(script)
    stray = tracked.process_in("stray.pid")
    pool.write("go", "")
    ended = tracked.ended(run)
    assert (ended.outcome, ended.exit_code) == (RunOutcome.EXITED, 0)
    assert not stray.is_running()
    assert ended.usage.user_cpu_s + ended.usage.system_cpu_s > 0.19


@pytest.mark.parametrize("tracked", ["cgroup_v1", "cgroup_v2"], indirect=True)
def test_each_job_is_born_in_a_cgroup_whatever_became_of_the_last_one(tracked, pool):
    def starts_in_a_cgroup(**attributes):
        arguments = "-q /job-[0-9] /proc/self/cgroup"
        return tracked.run(Cmd="/bin/grep", Arguments=arguments, **attributes).exit_code == 0

    assert starts_in_a_cgroup()
    # A job with a limit of its own is started by a real fork.
    assert starts_in_a_cgroup(StackSize=2**23)

    # The process that this job leaves is killed through its cgroup.
    assert tracked.ended(tracked.launch("sleep 600 &")).exit_code == 0
    assert starts_in_a_cgroup()

    # systemd removes empty cgroups when a unit stops.
    for folder in cgroups_left(pool):
        remove_cgroups(map(str, Path(folder).glob("job-*")))
    assert starts_in_a_cgroup()

    assert tracked.run(Cmd="/bin/missing").hold_code == HoldCode.FAILED_TO_CREATE_PROCESS
    assert starts_in_a_cgroup()


def test_memory_is_measured_and_held_to_a_stated_request(tracked):
    assert tracked.run(Cmd="/bin/true").usage.peak_memory_kib < 10 * 1024

    ended = tracked.run(**python(HOG.format(150, 600)), RequestMemory=64)
    assert (ended.outcome, ended.hold_code) == (RunOutcome.FAILED, HoldCode.JOB_OUT_OF_RESOURCES)
    assert "request of 64 MB" in ended.reason and "request_memory = " in ended.reason

    # Forked workers share their parent's pages, and together stay within the request.
    workers = "import os, time; data = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(600)"
    run = tracked.launch(**python(workers), RequestMemory=100)
    tracked.heard(RunUpdate, run, lambda update: update.usage.processes == 4)
    ended = tracked.stop(run)
    assert ended.outcome is RunOutcome.STOPPED and 40 < ended.usage.peak_memory_kib / 1024 < 100

    ended = tracked.run(**python(HOG.format(150, 0)), RequestMemory=64, MemoryIsDefault=True)
    assert ended.outcome is RunOutcome.EXITED and 150 < ended.usage.peak_memory_kib / 1024 < 200


def test_a_brief_peak_is_seen_by_a_starter_whose_parent_was_larger(bench):
    ballast = b"x" * (250 << 20)
    bench.start_starter("JOB_TRACKING = tree")
    del ballast

    ended = bench.run(**python(HOG.format(150, 0)), MemoryIsDefault=True)

    assert 150 < ended.usage.peak_memory_kib / 1024 < 200


def test_the_next_starter_kills_what_a_dead_one_left(tracked, pool):
    run = tracked.launch(f"{SCATTER}; echo $$ > first.pid; exec env -i sleep 600")
    leftovers = [tracked.process_in(f"{name}.pid") for name in ("child", "orphan", "first")]
    tracked.heard(RunUpdate, run)
    tracked.startd.send(FreezeRun(run, True))
    tracked.heard(RunUpdate, run, lambda update: update.frozen)
    (pool.home.execute_folder / "dir_0" / "deep").mkdir(parents=True)
    pool.kill("starter")

    assert tracked.start_starter(tracked.config).ended == [run]
    assert tracked.ended(run).outcome is RunOutcome.LOST
    assert all(map(is_gone, leftovers))
    assert list(pool.home.execute_folder.iterdir()) == []


def test_clearing_leftover_jobs_spares_another_pools_job_and_a_process_with_a_reused_pid(pool):
    def sleeper(mark):
        return subprocess.Popen(["/bin/sleep", "600"], env={MARK_VARIABLE: mark}, start_new_session=True)

    records = RecoveryRecords(pool.home)
    ours, theirs, stranger = sleeper(f"{records.pool_name}:3"), sleeper("pybatchd-0123:3"), sleeper("")
    try:
        now = find_process(stranger.pid)
        records.note_processes(1, [now._replace(born=now.born - 1)])
        clear_leftover_jobs(pool.home)
        assert (ours.wait(), theirs.poll(), stranger.poll()) == (-9, None, None)
    finally:
        for process in (ours, theirs, stranger):
            process.kill()
            process.wait()


def test_a_job_with_no_request_is_held_only_when_the_host_is_short_and_it_is_large(bench):
    bench.start_starter("STARTER_MIN_FREE_MEMORY = 1000000000\nSTARTER_UPDATE_INTERVAL = 0.05")
    small = bench.launch("sleep 600", MemoryIsDefault=True)
    ended = bench.run(**python(HOG.format(150, 600)), MemoryIsDefault=True)
    assert (ended.hold_code, "host ran short" in ended.reason) == (HoldCode.JOB_OUT_OF_RESOURCES, True)
    assert bench.stop(small).outcome is RunOutcome.STOPPED


def test_cgroups_that_could_not_be_recorded_on_a_full_disk_are_still_removed(pool):
    if not layouts(pool):
        pytest.skip("this account may not create a cgroup")
    Cgroups(layouts(pool)[0])
    assert cgroups_left(pool)
    clear_leftover_jobs(pool.home)
    assert cgroups_left(pool) == []
