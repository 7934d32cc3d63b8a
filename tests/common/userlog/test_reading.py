"""Reading logs that are out of order, partly written, full of garbage, truncated or replaced."""

import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pybatchd.common.userlog.events import Event
from pybatchd.common.userlog.writer import format_event
from pybatchd.userlog.outcomes import JobEnding, Outcomes
from pybatchd.userlog.reader import LogReader
from pybatchd.userlog.records import RecordSplitter

NOW = datetime(2026, 6, 1).timestamp()
quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def text_of(number, cluster=1, **details):
    return format_event(Event(number, cluster, 0, NOW, details))


def ids(records):
    return [(record.number, record.cluster) for record in records]


def split(text):
    return RecordSplitter().feed(text.encode("utf-8", "surrogateescape"), NOW)


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [
        ("03/09 11:20:07", "2026-03-09 11:20:07"),
        ("12/31 23:59:59", "2025-12-31 23:59:59"),
        ("02/29 01:00:00", "2024-02-29 01:00:00"),
        ("03/09 11:20:07Z", "2026-03-09 11:20:07+00:00"),
        ("2021-03-09 11:20:07", "2021-03-09 11:20:07"),
        ("2021-03-09T11:20:07.250Z", "2021-03-09 11:20:07.250+00:00"),
        ("2021-03-09 11:20:07-05:00", "2021-03-09 16:20:07+00:00"),
    ],
)
def test_old_and_new_dates_are_read(stamp, expected):
    [record] = split(f"009 (001.000.000) {stamp} Job was aborted by the user.\n...\n")

    assert record.time == datetime.fromisoformat(expected).timestamp()


def test_an_impossible_date_does_not_lose_the_event():
    assert ids(split("009 (001.000.000) 13/45 99:00:00 Job was aborted.\n...\n")) == [(9, 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_event_counts_with_its_last_byte_and_not_before(encoding, line_end):
    text = text_of(12, HoldReason="d\u00e9j\u00e0 vu")
    data = text.replace("\n", line_end).encode(encoding)
    splitter = RecordSplitter()

    *early, last = [splitter.feed(bytes([byte]), NOW) for byte in data]

    assert not any(early)
    assert last == split(text)
    assert last[0].event().details["HoldReason"] == "d\u00e9j\u00e0 vu"


@pytest.mark.parametrize(
    "garbage", ["hello\n", "\n\n", "...\n", "\0" * 500, "\udcff\udcfe junk", "\tx\n...\n"]
)
def test_garbage_between_events_is_skipped(garbage):
    assert ids(split(text_of(0) + garbage + text_of(9) + garbage)) == [(0, 1), (9, 1)]


@pytest.mark.parametrize("length", [2, 3, 4, 501])
def test_a_log_that_starts_with_nul_bytes_is_read_as_utf_8(length):
    assert ids(split("\0" * length + text_of(0) + text_of(9))) == [(0, 1), (9, 1)]


def test_an_end_is_found_after_an_event_torn_at_any_byte():
    torn = text_of(5, cluster=1)
    for length in range(len(torn) - len("...\n")):
        assert ids(split(torn[:length] + text_of(5, cluster=2))) == [(5, 2)], length


def test_a_torn_headline_is_no_termination():
    assert split("005 (001.000.000) 03/09 11:20:07 Job ter" + text_of(10, cluster=2)) == []


def test_unknown_and_cluster_wide_events_are_read_but_are_no_jobs():
    text = (
        "099 (007.000.000) 03/09 11:20:07 Something new\n\twith more\n...\n"
        "035 (008.-01.-01) 03/09 11:20:07 Cluster submitted from host: <a>\n...\n"
    )
    events = [record.event() for record in split(text)]

    assert [event[:3] for event in events] == [(99, 7, 0), (35, 8, -1)]
    assert not Outcomes(events).unfinished


def test_a_reader_follows_a_file_that_appears_grows_shrinks_and_is_replaced(tmp_path):
    log = tmp_path / "job.log"

    def append(text):
        with log.open("a", encoding="utf-8") as file:
            file.write(text)

    with LogReader(log) as reader:
        assert ids(reader.events()) == []
        append(text_of(0) + text_of(5)[:60])
        assert ids(reader.events()) == [(0, 1)]
        append(text_of(5)[60:])
        assert ids(reader.events()) == [(5, 1)]
        assert ids(reader.events()) == []

        log.write_text(text_of(0, cluster=2), encoding="utf-8")
        assert ids(reader.events()) == [(0, 2)]

        # The file is truncated, and has grown past its old size by the time that the reader looks.
        log.write_text(text_of(0, cluster=3) + text_of(1, cluster=3), encoding="utf-8")
        assert ids(reader.events()) == [(0, 3), (1, 3)]

        append(text_of(5, cluster=3))
        log.rename(tmp_path / "job.log.old")
        append(text_of(0, cluster=4))
        assert ids(reader.events()) == [(5, 3), (0, 4)]


def test_a_caller_that_stops_early_loses_nothing(tmp_path):
    (tmp_path / "job.log").write_text(text_of(0) + text_of(1) + text_of(5), encoding="utf-8")

    with LogReader(tmp_path / "job.log") as reader:
        assert next(reader.records()).number == 0
        assert ids(reader.records()) == [(1, 1), (5, 1)]


events = st.builds(
    lambda number, cluster, second, host, code: Event(
        number, cluster, 0, NOW + second, {"SubmitHost": host, "ReturnValue": code}
    ),
    st.sampled_from([0, 0, 1, 4, 5, 5, 9, 12, 13, 16]),
    st.integers(1, 3),
    st.integers(0, 3),
    st.sampled_from(["<a>", "<b>"]),
    st.integers(0, 1),
)


def outcome_of(some_events):
    outcomes = Outcomes(record.event() for record in split("".join(map(format_event, some_events))))
    return outcomes.ended, outcomes.unfinished


@quick
@given(st.lists(events, min_size=1, max_size=12), st.data())
def test_order_and_repeats_never_change_an_outcome(original, data):
    repeats = data.draw(st.lists(st.sampled_from(original), max_size=8))
    jumbled = data.draw(st.permutations(original + repeats))

    assert outcome_of(jumbled) == outcome_of(original)


@quick
@given(
    st.lists(st.sampled_from([0, 1, 5]), max_size=4).flatmap(lambda more: st.permutations([0, 1, 5, *more]))
)
def test_a_job_has_ended_even_if_its_events_are_dated_in_the_wrong_order(numbers):
    details = {"SubmitHost": "<a>", "ReturnValue": 7}

    ended, unfinished = outcome_of(Event(n, 1, 0, NOW + place, details) for place, n in enumerate(numbers))

    assert (ended[1, 0].exit_code, unfinished) == (7, set())


def test_a_new_pools_job_is_not_ended_by_an_old_job_with_its_id():
    now = time.time()
    outcomes = Outcomes(
        [
            Event(0, 1, 0, now - 100, {"SubmitHost": "<127.0.0.1:4000>"}),
            Event(5, 1, 0, now - 90, {"ReturnValue": 0}),
            Event(0, 1, 0, now - 10, {"SubmitHost": "<127.0.0.1:5000>"}),
        ]
    )
    assert (outcomes.ended, outcomes.unfinished) == ({}, {(1, 0)})

    outcomes.add(Event(9, 1, 0, now, {}))
    assert outcomes.ended == {(1, 0): JobEnding(terminated=False, time=now)}
