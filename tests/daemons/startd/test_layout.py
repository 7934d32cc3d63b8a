import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import load_config
from pybatchd.common.config.slots import check_slot_config
from pybatchd.common.config.templates import shipped_templates
from pybatchd.common.protocol.messages.claims import ReleaseClaim
from pybatchd.common.protocol.roles import Role


def sizes(machine, *names):
    return [tuple(ad[name] for name in names) for ad in machine.ads.values()]


def check(tmp_path, text):
    (tmp_path / "config.d").mkdir()
    (tmp_path / "config.d" / "slots.conf").write_text(f"NUM_CPUS = 4\nMEMORY = 4096\n{text}\n", "utf-8")
    return check_slot_config(load_config(tmp_path, "STARTD", environment={}))


def test_a_machine_is_one_partitionable_slot_by_default(bench):
    machine = bench("RESERVED_MEMORY = 96")
    assert sizes(machine, "Name", "SlotType", "Cpus", "Memory", "Disk", "State") == [
        ("slot1@host", "Partitionable", 4, 4000, 1_000_000, "Unclaimed")
    ]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("NUM_SLOTS = 2", [(2, 2048, 500_000)] * 2),
        ("use FEATURE : StaticSlots", [(1, 1024, 250_000)] * 4),
        ("use FEATURE : StaticSlots(1, 3)", [(2, 1366, 333_334), (1, 1365, 333_333), (1, 1365, 333_333)]),
        ("use FEATURE : PartitionableSlot(1, 50%)", [(2, 2048, 500_000)]),
        ("SLOT_TYPE_1 = 1 / 4\nNUM_SLOTS_TYPE_1 = 1", [(1, 1024, 250_000)]),
        ("SLOT_TYPE_1 = CPUS = 3 RAM = 1 GB, d=2m\nNUM_SLOTS_TYPE_1 = 1", [(3, 1024, 2048)]),
        ("SLOT_TYPE_1 = cpus=1, mem=100*2, disk=auto\nNUM_SLOTS_TYPE_1 = 1", [(1, 200, 1_000_000)]),
        (
            "SLOT_TYPE_1 = mem=100\nNUM_SLOTS_TYPE_1 = 2\nSLOT_TYPE_2 = cpus=2, 1/4\nNUM_SLOTS_TYPE_2 = 1",
            [(1, 100, 375_000), (1, 100, 375_000), (2, 1024, 250_000)],
        ),
    ],
)
def test_slot_types_divide_the_machine(bench, config, expected):
    assert sizes(bench(config), "Cpus", "Memory", "Disk") == expected


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ("NUM_SLOTS = 5", "need 5 Cpus, and the machine has 4"),
        ("SLOT_TYPE_1 = cpus=3\nNUM_SLOTS_TYPE_1 = 2", "need 6 Cpus"),
        ("SLOT_TYPE_1 = cpus=1, mem=60%\nNUM_SLOTS_TYPE_1 = 2", "Memory"),
        ("SLOT_TYPE_1 = cpus=1, disk=60%\nNUM_SLOTS_TYPE_1 = 2", "all of the Disk"),
        ("SLOT_TYPE_1 = gpus=2\nNUM_SLOTS_TYPE_1 = 1\nMACHINE_RESOURCE_GPUs = a", "need 2 GPUs"),
        ("SLOT_TYPE_1 = gpus=2\nNUM_SLOTS_TYPE_1 = 1", 'unknown resource, "gpus"'),
        ("SLOT_TYPE_1 = cpus=many\nNUM_SLOTS_TYPE_1 = 1", "cannot be read"),
        ("SLOT_TYPE_1 = cpus=1/0\nNUM_SLOTS_TYPE_1 = 1", "cannot be read"),
        ("SLOT_TYPE_1 = cpus=0\nNUM_SLOTS_TYPE_1 = 1", "no Cpus"),
        ("SLOT_TYPE_1 = 2\nNUM_SLOTS_TYPE_1 = 1", "amount of"),
        ("NUM_SLOTS_TYPE_1 = 999999999999", "limit of 4,096"),
        ("MACHINE_RESOURCE_GPUs = a, a", "twice"),
        ("MACHINE_RESOURCE_Memory = 3", "cannot name a custom resource"),
        ("Room = two words\nSTARTD_ATTRS = Room", "not a ClassAd expression"),
    ],
)
def test_a_bad_layout_is_refused_with_its_file_and_line(tmp_path, config, problem):
    with pytest.raises(UserError, match=problem) as refusal:
        check(tmp_path, config)
    assert str(refusal.value.where).endswith("slots.conf:3")


def test_a_swap_share_is_warned_about(tmp_path):
    (warning,) = check(tmp_path, "SLOT_TYPE_1 = cpus=1, swap=25%\nNUM_SLOTS_TYPE_1 = 1")
    assert "swap" in warning.problem


@pytest.mark.parametrize("name", shipped_templates("POLICY"))
def test_every_policy_template_lets_a_modest_job_run_on_an_idle_machine(bench, name):
    arguments = {"preempt_if": "(Bad)", "want_hold_if": "(Bad, 1, why)"}.get(name, "")
    machine = bench(f"use POLICY : {name}{arguments}" + ("\nBad = false" if arguments else ""))
    machine.run()
    machine.wait(20)
    assert machine.slot_state() == "Claimed/Busy"
    assert (machine.warnings, machine.lines("policy_fault")) == ([], [])


def test_named_resources_go_to_one_slot_at_a_time(bench):
    machine = bench("MACHINE_RESOURCE_GPUs = CUDA0, CUDA1, CUDA2\nMACHINE_RESOURCE_Seats = 2 + 3")
    first = machine.claim(RequestGPUs=2, RequestSeats=4)
    run = machine.run(RequestGPUs=1)
    assert machine.starts[run].slot["AssignedGPUs"] == "CUDA2"
    assert sizes(machine, "GPUs", "Seats", "TotalGPUs") == [(0, 1, 3), (2, 4, 3), (1, 0, 3)]
    assert "less than" in machine.answer(machine.match(RequestGPUs=1))

    machine.hear(Role.SCHEDD, ReleaseClaim(first))
    machine.claim(RequestGPUs=1)
    assert machine.ads["slot1_1"]["AssignedGPUs"] == "CUDA0"


def test_rounding_memory_up_never_lets_fewer_jobs_fit(bench):
    machine = bench("MEMORY = 4000")
    for _ in range(4):
        machine.claim(RequestMemory=1000)
    assert machine.ads["slot1"]["Memory"] == 0


def test_settings_and_probes_add_attributes_but_cannot_rename_a_slot(bench):
    machine = bench("""
        NUM_SLOTS = 2
        Room = "lab"
        SLOT2_Room = "attic"
        SLOT2_START = false
        STARTD_ATTRS = Room
        SLOT_WEIGHT = Cpus * 10
    """)
    machine.probe(Heat=70, Name="impostor", RemoteUser="eve", Start=False)
    assert sizes(machine, "Name", "Room", "Heat", "Start") == [
        ("slot1@host", "lab", 70, True),
        ("slot2@host", "attic", 70, False),
    ]
    assert "RemoteUser" not in machine.ads["slot1"]
    assert machine.ads["slot1"].evaluate("SlotWeight") == 20


def test_a_partitionable_slot_grows_while_its_jobs_run(bench):
    machine = bench()
    machine.run()
    machine.reconfigure("NUM_CPUS = 8")
    assert (machine.ads["slot1"]["Cpus"], machine.slot_state()) == (7, "Claimed/Busy")


def test_a_layout_that_has_no_place_for_a_running_job_waits_for_it(bench):
    machine = bench()
    run = machine.run()
    machine.reconfigure("NUM_SLOTS = 2")
    assert machine.lines("new_slots_wait")
    assert "change its slots" in machine.answer(machine.match())
    assert machine.slot_state() == "Claimed/Busy"

    machine.end(run)
    assert sizes(machine, "SlotType", "State") == [("Static", "Unclaimed")] * 2
    assert machine.claim("slot2")


def test_an_empty_machine_resizes_its_slots_when_its_free_disk_changes(bench):
    machine = bench()
    machine.measure(free_disk_kib=5_000_000)
    machine.wait(6)
    assert machine.ads["slot1"]["Disk"] == 5_000_000
