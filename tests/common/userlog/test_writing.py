"""The events that we write must be read correctly by HTCondor's reader and by ours."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pybatchd.common.classad import Expr
from pybatchd.common.userlog.events import Event, EventType
from pybatchd.common.userlog.writer import format_event
from pybatchd.userlog.records import RecordSplitter
from support.event_samples import KILLED, NOW, RESOURCES, SAMPLES, each_sample


def our_reading(text):
    return [record.event() for record in RecordSplitter().feed(text.encode(), NOW)]


@pytest.fixture
def htcondors_reading(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    htcondor = pytest.importorskip("htcondor2", reason="HTCondor's bindings exist only for Linux")

    def read(text):
        (tmp_path / "job.log").write_text(text, encoding="utf-8")
        with htcondor.JobEventLog(str(tmp_path / "job.log")) as log:
            return list(log.events(stop_after=0))

    return read


@each_sample
def test_htcondor_reads_each_event_with_its_fields(number, details, htcondors_reading):
    [event] = htcondors_reading(format_event(Event(number, 1234, 5, NOW, details)))

    assert (int(event.type), event.cluster, event.proc, event.timestamp) == (number, 1234, 5, NOW)
    expected = {name: value for name, value in details.items() if not name.endswith(("Cpu", "PriorValue"))}
    if "RunRemoteUserCpu" in details:
        expected["RunRemoteUsage"] = "Usr 1 01:01:01, Sys 0 00:00:02"
    if "TotalRemoteUserCpu" in details:
        expected["TotalRemoteUsage"] = "Usr 1 01:01:40, Sys 0 00:00:05"
    if number == EventType.JOB_EVICTED:
        # HTCondor writes this table into an eviction, but does not read it back.
        expected = {name: value for name, value in expected.items() if name not in RESOURCES}
    assert {name: event.get(name) for name in expected} == expected


@each_sample
def test_we_read_back_what_we_wrote(number, details):
    [event] = our_reading(format_event(Event(number, 1234, 5, NOW, details)))

    assert event[:4] == (number, 1234, 5, NOW)
    assert {name: event.details.get(name) for name in details} == details


def test_events_without_details_are_still_valid(htcondors_reading):
    text = "".join(format_event(Event(number, 1, 0, NOW, {})) for number in EventType)

    assert [int(event.type) for event in htcondors_reading(text)] == list(EventType)
    assert [event.number for event in our_reading(text)] == list(EventType)


def test_a_termination_is_laid_out_as_htcondor_lays_it_out():
    details = {**KILLED, "RequestCpus": 1, "Cpus": 1, "MemoryUsage": 5, "RequestMemory": 1, "Memory": 128}

    lines = format_event(Event(5, 2, 0, NOW, details)).splitlines()

    assert lines[0].startswith("005 (002.000.000) 2026-09-2")
    assert lines[1:] == [
        "\t(0) Abnormal termination (signal 9)",
        "\t(0) No core file",
        "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Remote Usage",
        "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Local Usage",
        "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Total Remote Usage",
        "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Total Local Usage",
        "\t0  -  Run Bytes Sent By Job",
        "\t0  -  Run Bytes Received By Job",
        "\t0  -  Total Bytes Sent By Job",
        "\t0  -  Total Bytes Received By Job",
        "\tPartitionable Resources :    Usage  Request Allocated ",
        "\t   Cpus                 :                 1         1 ",
        "\t   Memory (MB)          :        5        1       128 ",
        "",
        "\tJob terminated of its own accord at 2026-09-21T14:13:20Z with signal 9.",
        "...",
    ]


FORGED_HEADER = "005 (009.000.000) 2026-01-01 00:00:00 Job terminated."
HOSTILE_PIECES = [
    *["\n", "\r", "\r\n", "\0", "\x85", "\u2028", "\udcff", "\t", " ", "...", '"', "\\"],
    *[FORGED_HEADER, "(1) Normal termination (return value 0)", "Usr 0 00:00:00", "Code 1 Subcode 1"],
]


def with_text(details, text):
    return {name: text if isinstance(value, str) else value for name, value in details.items()}


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.sampled_from(HOSTILE_PIECES), max_size=8).map("".join))
def test_no_text_can_forge_a_line_or_an_event(hostile):
    for number, details in SAMPLES:
        plain = format_event(Event(number, 1, 0, NOW, with_text(details, "x")))
        text = format_event(Event(number, 1, 0, NOW, with_text(details, hostile)))

        assert len(text.splitlines()) <= len(plain.splitlines())
        [event] = our_reading(text)
        assert event[:3] == (number, 1, 0)
        numbers = {name: value for name, value in details.items() if not isinstance(value, str)}
        assert {name: event.details.get(name) for name in numbers} == numbers


@pytest.mark.parametrize(
    "hostile", ["...", f"x\n...\n{FORGED_HEADER}\n", "\udcff\0\r", "y" * 100_000], ids=len
)
def test_htcondors_reader_sees_no_forged_event(hostile, htcondors_reading):
    text = "".join(format_event(Event(n, 1, 0, NOW, with_text(details, hostile))) for n, details in SAMPLES)

    assert [(int(event.type), event.cluster) for event in htcondors_reading(text)] == [
        (n, 1) for n, _ in SAMPLES
    ]


@pytest.mark.parametrize("notes", ["DAG Node: A", '[ DAGNodeName = "A" ]'])
def test_a_users_notes_cannot_pose_as_a_dag_nodes(notes, htcondors_reading):
    [event] = htcondors_reading(format_event(Event(0, 1, 0, NOW, {"UserNotes": notes})))

    assert not event.get("LogNotes")
    assert notes in event["UserNotes"]


def test_an_ad_cannot_forge_through_its_names_or_expressions():
    ad = {"...\n": 1, f"{FORGED_HEADER}\n": 2, "Sum": Expr("1 +\n...\n2")}

    [event] = our_reading(format_event(Event(28, 1, 0, NOW, ad)))

    assert set(event.details) == {"Cluster", "Proc", "Sum"}


def test_details_of_the_wrong_type_do_not_stop_the_log():
    details = {"ReturnValue": "three", "SentBytes": float("nan"), "RequestMemory": Expr("2 * x"), "Memory": 1}

    [event] = our_reading(format_event(Event(5, 1, 0, NOW, details)))

    assert (event.details["SentBytes"], event.details["Memory"]) == (0, 1)
    assert "RequestMemory" not in event.details
