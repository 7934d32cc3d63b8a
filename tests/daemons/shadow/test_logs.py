"""A real shadow writes user logs for a fake schedd."""

import os
from collections import deque

import pytest

from pybatchd.common.protocol.messages.shadow import AppendLog, LogTrouble, LogWritten
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.shadow.userlog.journal import LogJournal
from pybatchd.daemons.shadow.userlog.log_file import LogEntry, UserLogFile
from support.peers import dial_as
from support.waiting import wait_until


def event(number):
    return f"001 ({number:03}.000.000) 2026-01-01 00:00:00 Job executing on host: <127.0.0.1:9618>\n...\n"


def dial(pool):
    return dial_as(Role.SCHEDD, pool.home, Role.SHADOW)


def append(schedd, path, texts, repeated=False):
    """Send `texts`, which maps serials to events, and return once all are on disk."""
    schedd.send(*(AppendLog(str(path), serial, text, repeated) for serial, text in texts.items()))
    schedd.expect(LogWritten, lambda written: written == LogWritten(str(path), max(texts)))


@pytest.fixture
def schedd(pool):
    pool.start_alone("shadow")
    with dial(pool) as peer:
        yield peer


def test_events_are_appended_in_order_and_a_deleted_or_replaced_log_starts_anew(schedd, pool):
    log = pool.write("log", "earlier\n")
    append(schedd, log, {serial: event(serial) for serial in range(1, 5000)})
    assert pool.read("log") == "earlier\n" + "".join(map(event, range(1, 5000)))

    log.unlink()
    schedd.send(AppendLog(str(log), 5000, event(1)))
    wait_until(lambda: pool.read("log") == event(1))
    log.rename(pool.work / "rotated")
    append(schedd, log, {5001: event(2)})
    assert (pool.read("rotated"), pool.read("log")) == (event(1), event(2))


def test_blocked_and_unwritable_logs_are_reported_and_retried_and_delay_no_other(schedd, pool):
    pipes = [pool.work / f"pipe{number}" for number in range(45)]
    for pipe in pipes:
        os.mkfifo(pipe)
    homeless = pool.work / "later" / "log"
    schedd.send(*(AppendLog(str(path), 1, event(1)) for path in [*pipes, homeless]))
    troubles = {(trouble := schedd.expect(LogTrouble)).path: trouble.reason for _ in range(46)}
    assert "pipe" in troubles[str(pipes[0])] and "No such file" in troubles[str(homeless)]

    append(schedd, pool.work / "log", {2: event(2)})

    homeless.parent.mkdir()
    append(schedd, homeless, {3: event(3)})
    assert pool.read("later/log") == event(1) + event(3)

    # More than the pipe holds, so it is written in parts.
    schedd.send(AppendLog(str(pipes[0]), 4, event(4) * 1000))
    assert pipes[0].read_text(encoding="utf-8") == event(1) + event(4) * 1000


def test_events_that_are_sent_again_after_the_schedd_or_shadow_died_are_written_once(schedd, pool):
    log = pool.work / "log"
    # The same text can be two events: held, released and held again within a second.
    texts = {1: event(1), 2: event(2), 3: event(1), 4: event(2), 5: event(5)}
    append(schedd, log, {1: texts[1], 2: texts[2]})

    with dial(pool) as second:
        append(second, log, {serial: texts[serial] for serial in (1, 2)}, repeated=True)
    pool.kill("shadow")
    with log.open("a", encoding="utf-8") as other_writer:
        other_writer.write(event(99))
    pool.start_alone("shadow")
    with dial(pool) as third:
        append(third, log, {serial: texts[serial] for serial in (3, 4)}, repeated=True)
        append(third, log, {serial: texts[serial] for serial in (3, 4, 5)}, repeated=True)
    assert pool.read("log") == "".join(map(event, (1, 2, 99, 1, 2, 5)))


@pytest.mark.parametrize("has_journal", [True, False])
def test_a_write_that_was_cut_at_any_byte_is_completed(tmp_path, has_journal):
    texts = [event(1).encode(), (event(2) + event(3)).encode(), event(4).encode()]
    whole, foreign = b"".join(texts), event(99).encode()
    log, journal = tmp_path / "log", tmp_path / "journal"

    def write(may_be_written):
        file = UserLogFile(str(log), LogJournal(journal))
        file.append(deque(LogEntry(serial, text, may_be_written) for serial, text in enumerate(texts)))
        file.close()

    for cut in range(len(whole) + 1):
        log.write_bytes(foreign)
        journal.unlink(missing_ok=True)
        write(may_be_written=False)
        # Where our write ended between two events, another writer comes next.
        between = foreign if whole[:cut].endswith(b"\n...\n") else b""
        log.write_bytes(foreign + whole[:cut] + between)
        if not has_journal:
            journal.unlink()
        write(may_be_written=True)
        assert log.read_bytes() == foreign + whole[:cut] + between + whole[cut:], cut
