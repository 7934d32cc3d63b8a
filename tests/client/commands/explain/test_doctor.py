"""`pymaster doctor`, and what `pystatus` shows of machines that need care."""

import re
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import pybatchd.config
from pybatchd.commands.master.doctor import host_checks
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.common.protocol.roles import Role
from support.peers import dial_as
from support.waiting import wait_until

POLICIES = Path(pybatchd.config.__file__).parent / "templates" / "policy"


def findings(pool, *arguments, status):
    """The lines that are not `ok`, with single blanks."""
    lines = pool.run("pymaster", "doctor", *arguments, status=status).stdout.splitlines()[2:-2]
    return "\n".join(" ".join(line.split()) for line in lines if not line.startswith("ok"))


def test_a_sound_pool_passes_and_one_that_lacks_a_daemon_does_not(pool):
    assert "Run `pymaster start`." in findings(pool, status=0)
    pool.start()
    pool.wait_for_history(f"{pool.submit('executable = /bin/true' + chr(10) + 'queue')}.0")
    assert not re.search("FAILED|config|policies|connections", findings(pool, "--share", pool.work, status=0))

    pool.configure("MAX_JOBS_PER_OWNER = 7")
    assert "files for MAX_JOBS_PER_OWNER\nRun `pyreconfig`." in findings(pool, status=0)

    pool.run("pymaster", "stop")
    pool.start("DAEMON_LIST = MASTER COLLECTOR SCHEDD STARTD")
    assert "FAILED connections no negotiator has reached the collector" in findings(pool, status=1)


@pytest.mark.parametrize(
    ("config", "expected", "status"),
    [
        ("NUM_CPU = 3", "50-test.conf:1: NUM_CPU is not a setting.*\nDid you mean NUM_CPUS", 1),
        ("\nNUM_CPUS = many", "FAILED config .*50-test.conf:2: NUM_CPUS", 1),
        (
            "START = KeybordIdle > 60",
            "50-test.conf:1: START reads KeybordIdle.*\nDid you mean KeyboardIdle",
            1,
        ),
        ("SYSTEM_PERIODIC_HOLD = flor(NumJobStarts) > 3", r"calls flor\(\)", 1),
        ("RANK = TARGET.IsUrgent =?= true", "warning policies .*RANK reads IsUrgent", 0),
    ],
)
def test_a_mistake_in_the_configuration_is_placed_and_named(pool, config, expected, status):
    pool.configure(config)
    assert re.search(expected, findings(pool, status=status))


def test_shipped_policies_and_a_sites_own_attributes_draw_no_complaint(pool):
    templates = [
        path.stem for path in POLICIES.glob("*.conf") if "_if" not in path.stem or "exceeded" in path.stem
    ]
    lines = [f"use POLICY : {name}" for name in templates]
    lines += [
        "IsFast = true",
        "STARTD_ATTRS = IsFast",
        "MACHINE_RESOURCE_Tapes = 2",
        "RANK = IsFast + RequestTapes",
    ]
    pool.configure("\n".join(lines))
    assert len(templates) > 5
    assert "policies" not in findings(pool, status=0)


def test_open_and_broken_folders_and_a_missing_share_fail(pool):
    pool.home.config_folder.chmod(0o777)
    pool.home.spool_folder.rmdir()
    pool.home.spool_folder.touch()

    found = findings(pool, "--share", pool.work / "gone", status=1)

    assert f"Run `chmod o-w {pool.home.config_folder}`." in found
    assert f"cannot make a file in {pool.home.spool_folder}" in found
    assert f"FAILED share {pool.work / 'gone'}" in found


@pytest.mark.parametrize(("free_mib", "grade"), [(10, "FAILED"), (500, "warning"), (5000, "ok")])
def test_a_disk_that_fills_up_is_first_a_warning_and_then_a_failure(pool, monkeypatch, free_mib, grade):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_mib << 20))
    assert [result.grade for result in host_checks.check_disks(pool.home)] == [grade]


def test_a_machine_with_a_wrong_clock_a_rest_and_gpus_shows_all_three(pool):
    pool.start_alone("collector")
    gpus = Expr('{[Id = "GPU-1"; DeviceName = "Model T"; Capability = 8.0; GlobalMemoryMb = 16000]}')
    slot = {"MyType": "Machine", "OpSys": "LINUX", "Arch": "X86_64", "State": "Unclaimed", "Activity": "Idle"}
    slot |= {"Cpus": 1, "Memory": 128, "PartitionableSlot": True}
    sick = {
        "Name": "slot1@sick",
        "Machine": "sick",
        "RestReason": "its disk is full",
        "RestUntil": 4102444800,
    }
    fast = {"Name": "slot1@fast", "Machine": "fast", "GPUs": 1, "TotalSlotGPUs": 2, "AvailableGPUs": gpus}
    with (
        dial_as(Role.STARTD, pool.home, Role.COLLECTOR, "sick") as first,
        dial_as(Role.STARTD, pool.home, Role.COLLECTOR, "fast") as second,
    ):
        first.send(UpdateAds([ClassAd(slot | sick)], [], 900, sent_at=time.time()))
        second.send(UpdateAds([ClassAd(slot | fast)], [], 900, sent_at=time.time() + 3600))
        wait_until(lambda: len(pool.run("pystatus", "-af", "Name").stdout.split()) == 2)

        heading, _, of_fast, of_sick = pool.run("pystatus").stdout.splitlines()[:4]
        assert heading.split()[-2:] == ["GPUs", "Resting"]
        assert of_fast.endswith(" 1/2")
        assert re.search(r" 0 until .*: its disk is full$", of_sick)
        row = pool.run("pystatus", "-gpus").stdout.splitlines()[2]
        assert row.split() == ["slot1@fast", "Unclaimed", "-", "1/2", "16000", "8.0", "Model", "T", "GPU-1"]
        found = findings(pool, status=1)

    assert re.findall(r"FAILED clocks (\w+) is 3\d{3} s ahead", found) == ["fast"]
    assert "warning machines sick rests until 2100-01-01 00:00:00 UTC: its disk is full" in found
