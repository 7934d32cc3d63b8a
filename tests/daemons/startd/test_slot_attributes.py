"""What a slot's ad says about its machine and its job, for requirements and policies to test."""

import pytest

from pybatchd.common.platform import host
from pybatchd.common.platform.processor import describe_processor


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ('ID=ubuntu\nNAME="Ubuntu"\nVERSION_ID="24.04"', ("Ubuntu", "Ubuntu24", 24, 2404)),
        ('ID=rhel\nNAME="Red Hat Enterprise Linux"\nVERSION_ID="9.4"', ("RedHat", "RedHat9", 9, 904)),
        ('ID=debian\nNAME="Debian GNU/Linux"\nVERSION_ID="13"', ("Debian", "Debian13", 13, 1300)),
        ('ID=arch\nNAME="Arch Linux"', ("Arch", "Arch", 0, 0)),
    ],
)
def test_the_operating_system_is_named_as_htcondor_names_it(bench, monkeypatch, release, expected):
    monkeypatch.setattr(host, "_contents", lambda path: release if path == "/etc/os-release" else "")
    ad = bench().ads["slot1"]
    assert (ad["OpSysName"], ad["OpSysAndVer"], ad["OpSysMajorVer"], ad["OpSysVer"]) == expected


def test_a_processor_has_the_highest_level_whose_every_flag_it_has():
    flags = "lm cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3 avx"
    assert describe_processor({"flags": flags, "cpu family": "6", "cache size": "512 KB"}) == {
        **dict.fromkeys(["has_ssse3", "has_sse4_1", "has_sse4_2", "has_avx"], True),
        "Microarch": "x86_64-v2",
        "CpuFamily": 6,
        "CpuCacheSize": 512,
    }
    assert describe_processor({"Features": "fp asimd"}) == {}


def test_a_busy_slot_shows_its_jobs_times_and_its_parent_lists_it(bench):
    machine = bench("MaxJobRetirementTime = 100\nWANT_SUSPEND = true\nSUSPEND = Hot\nCONTINUE = !Hot")
    machine.probe(Hot=False)
    machine.run(RequestCpus=2)
    for is_hot, seconds in ((False, 10), (True, 20), (False, 0)):
        machine.probe(Hot=is_hot)
        machine.wait(seconds)
    ad, parent = machine.ads["slot1_1"], machine.ads["slot1"]
    assert (ad["TotalJobRunTime"], ad["TotalJobSuspendTime"], ad["RetirementTimeRemaining"]) == (10, 20, 90)
    assert (ad["DSlotId"], ad["TotalGPUs"], parent["ChildCpus"].text) == (1, 0, "{2}")
