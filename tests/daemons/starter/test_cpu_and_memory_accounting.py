"""What counts as a job's memory and CPU time, and how it shares the processors, with each way of tracking."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from pybatchd.common.platform.linux.process_tracking.cgroups import possible_layouts, remove_cgroup
from pybatchd.common.platform.linux.process_tracking.recovery_records import RecoveryRecords
from pybatchd.common.protocol.messages.runs import FreezeRun, RunOutcome, RunUpdate
from pybatchd.daemons.startd.slots.claim_table import free_cores
from support.runs import SLOT
from support.waiting import wait_until

EVERY_METHOD = pytest.mark.parametrize("method", ["tree", "cgroup_v1", "cgroup_v2"])
WITH_CGROUPS = pytest.mark.parametrize("method", ["cgroup_v1", "cgroup_v2"])


def start(bench, method, config=""):
    """Start a starter, and return the layout of its cgroups."""
    layouts = {
        f"cgroup_v{each.version}": each
        for each in possible_layouts(RecoveryRecords(bench.pool.home).pool_name)
    }
    if method != "tree" and method not in layouts:
        pytest.skip(f"this account may not create a {method}")
    bench.start_starter(f"JOB_TRACKING = {method}\nSTARTER_UPDATE_INTERVAL = 0.05\n{config}")
    return layouts.get(method)


def python(bench, code):
    return f"exec {sys.executable} -S {bench.pool.write('job.py', code)}"


@EVERY_METHOD
def test_a_mapped_file_is_not_memory_and_children_that_nobody_waits_for_use_cpu(bench, pool, method):
    start(bench, method)
    (pool.work / "big").write_bytes(b"x" * (80 << 20))
    code = """
        import mmap, os, signal, time
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        pages = mmap.mmap((file := open("big")).fileno(), 0, prot=mmap.PROT_READ)
        sum(pages[::4096])
        if os.fork():
            try: os.wait()
            except ChildProcessError: raise SystemExit
        while time.process_time() < 0.2: pass
        while not os.path.exists("go"): time.sleep(0.01)
        """
    run = bench.launch(python(bench, code), RequestMemory=40)
    bench.heard(RunUpdate, run, lambda update: update.usage.user_cpu_s + update.usage.system_cpu_s > 0.22)
    pool.write("go", "")

    ended = bench.ended(run)
    assert (ended.outcome, ended.exit_code) == (RunOutcome.EXITED, 0)
    assert ended.usage.peak_memory_kib < 30 * 1024
    assert 0.15 < ended.usage.user_cpu_s + ended.usage.system_cpu_s < 0.5


@WITH_CGROUPS
def test_jobs_are_born_in_a_cgroup_and_can_be_frozen_after_the_spare_ones_vanished(bench, pool, method):
    layout = start(bench, method)
    assert bench.run("true").exit_code == 0
    removed = [folder for folder in layout.folders if remove_cgroup(folder)]
    # In version 1, the slot's thread stays in all hierarchies but that of memory.
    assert removed == list(layout.folders) if layout.version == 2 else layout.memory in (*removed, "")

    run = bench.launch("cat /proc/self/cgroup > where; sleep 600")
    assert f"{os.path.basename(layout.freezer)}/job-" in wait_until(lambda: pool.read("where"))
    bench.startd.send(FreezeRun(run, True))
    bench.heard(RunUpdate, run, lambda update: update.frozen)
    assert bench.stop(run).outcome is RunOutcome.STOPPED


def test_each_job_in_a_reused_cgroup_has_exactly_its_own_memory_limit(bench, pool):
    layout = start(bench, "cgroup_v1")
    if not layout.memory:
        pytest.skip("this account may not use the memory controller")
    folder = f"{layout.memory}/$(sed -n 's|.*:memory:.*/||p' /proc/self/cgroup)"
    script = f"cat {folder}/memory.limit_in_bytes {folder}/memory.memsw.limit_in_bytes > limits; true"
    for request_mb in (40, 90, 30, 30, 60):
        assert bench.run(script, RequestMemory=request_mb).exit_code == 0
        assert set(pool.read("limits").split()) == {str(request_mb << 20)}


def test_a_job_is_weighted_by_its_cores_in_a_cgroup(bench, pool):
    layout = start(bench, "cgroup_v1")
    if not layout.cpu:
        pytest.skip("this account may not use the cpu controller")
    for cpus in (1, 3):
        bench.heard(RunUpdate, bench.launch("sleep 600", slot={**SLOT, "Cpus": cpus}))
    assert sorted(int(path.read_bytes()) for path in Path(layout.cpu).glob("job-*/cpu.shares")) == [
        1024,
        3072,
    ]
    assert int(Path(layout.cpu, "cpu.shares").read_bytes()) == 4096


def test_an_early_child_has_the_cores_and_priorities_of_its_job_and_the_starter_keeps_its_own(bench):
    start(bench, "tree", "ASSIGN_CPU_AFFINITY = true\nJOB_RENICE_INCREMENT = 10")
    cores, niceness = sorted(os.sched_getaffinity(0)), os.nice(0)

    run = bench.launch("sleep 600 & echo $! > child.pid; wait", slot={**SLOT, "Cpus": 1, "CpuCores": "1"})
    child = bench.process_in("child.pid")
    bench.heard(RunUpdate, run)

    assert child.cpu_affinity() == [cores[1 % len(cores)]]
    assert (child.nice(), child.ionice().ioclass) == (min(niceness + 10, 19), psutil.IOPRIO_CLASS_IDLE)
    if (autogroup := Path(f"/proc/{child.pid}/autogroup")).exists():
        wait_until(lambda: autogroup.read_bytes().endswith(b"nice 10\n"), "the session to be lowered")
    starter = psutil.Process(bench.starter.pid)
    assert (starter.nice(), starter.cpu_affinity()) == (niceness, cores)


def test_a_claim_gets_the_lowest_cores_that_no_other_claim_has():
    assert free_cores(3, [(0,), (2, 3)]) == (1, 4, 5)
