"""Parallel jobs on two servers, a desktop and a remote user's machine, all on loopback."""

import psutil
import pytest

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.hosts import Lab, lines
from support.waiting import wait_until

pytestmark = pytest.mark.slow

PARALLEL = 'universe = parallel\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'
# Each host advertises a folder of its own, which stands for what is installed there.
HOST = 'NUM_CPUS = 2\nTools = "{}"\nSTARTD_ATTRS = $(STARTD_ATTRS) Tools\n'
DESKTOP = "use POLICY : Desktop\nSTART = true\nSUSPEND = false\nPREEMPT = false\nIS_OWNER = false\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("nodes")) as lab:
        lab.start()
        for name in ("one", "two", "desk"):
            lab.join(name, config=HOST.format(lab.folder / name / "work") + DESKTOP * (name == "desk"))
        wait_until(lambda: len(set(lines(lab.central, "pystatus", "-af", "Machine"))) == 3, "all machines")
        yield lab


def hosts_of(ad):
    return [slot.partition("@")[2] for slot in ad["AllRemoteHosts"].split(",")]


def test_a_job_leaves_a_host_that_lacks_its_program_and_is_held_only_if_too_few_others_are_left(lab):
    central, _, two, _ = lab.hosts[:4]
    two.write("tool", f"#!/bin/sh\necho $RANK >> {central.work}/started\n")
    job = (
        f"{PARALLEL}executable = $$(Tools)/tool\ntransfer_executable = false\n"
        'rank = Machine == "one"\nmachine_count = {}\nqueue'
    )
    ad = central.wait_for_history(central.submit(job.format(2)))
    assert (ad["ExitCode"], hosts_of(ad), ad["StartFailedHosts"]) == (0, ["two", "two"], "one")

    too_large = central.submit(job.format(3))
    central.wait_for_status(too_large, JobStatus.HELD)
    ad = central.job(too_large)
    assert ad["HoldReasonCode"] == HoldCode.FAILED_TO_CREATE_PROCESS
    assert ad["HoldReason"].endswith("It could not start on one.")
    assert sorted(central.read("started").split()) == ["0", "1"]
    central.run("pyrm", too_large)


def test_a_remote_users_spooled_job_is_held_released_and_removed_as_a_whole(lab):
    central, laptop = lab.central, lab.join("laptop", "--user", "ann")
    laptop.write("node.sh", f"#!/bin/sh\necho $$ >> {central.work}/pids\nexec sleep 600\n")

    def living():
        return [pid for pid in central.read("pids").split() if psutil.pid_exists(int(pid))]

    def submit(more=""):
        laptop.write("job.sub", f"{PARALLEL}executable = node.sh\n{more}\nmachine_count = 4\nqueue")
        job = laptop.run("pysubmit", "-spool", "-terse", "job.sub").stdout.partition(".")[0]
        wait_until(lambda: len(living()) == 4, "all nodes")
        return job

    job = submit()
    laptop.run("pyhold", job)
    wait_until(lambda: not living(), "the hold")
    laptop.run("pyrelease", job)
    wait_until(lambda: len(living()) == 4, "the second run")
    laptop.run("pyrm", job)
    assert central.wait_for_history(job)["JobStatus"] == JobStatus.REMOVED and not living()

    job = submit("+IsLate = false\nperiodic_remove = IsLate")
    laptop.run("pyqedit", job, "IsLate", "true")
    assert "PeriodicRemove" in central.wait_for_history(job)["RemoveReason"] and not living()
    wait_until(lambda: not any(central.home.path.glob("spool/**/node.sh")), "the spools to be deleted")


def test_a_desktop_joins_a_job_once_its_owner_opts_in(lab):
    central, desk = lab.central, lab.hosts[3]
    job = central.submit(f"{PARALLEL}executable = /bin/true\nmachine_count = 6\nqueue")
    wait_until(
        lambda: "START_PARALLEL_UNIVERSE" in central.run("pyq", "-why", f"{job}.0").stdout, "the reason"
    )
    desk.configure("START_PARALLEL_UNIVERSE = true", name="60-owner")
    desk.run("pyreconfig")
    assert hosts_of(central.wait_for_history(job)) == ["desk", "desk", "one", "one", "two", "two"]
