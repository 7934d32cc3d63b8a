"""What the simulation has found, each retold in a few lines. A seed drifts as the product changes."""

from collections import deque

import pytest

from pybatchd.daemons.shadow.log_file import Entry, LogFile
from pybatchd.daemons.shadow.log_journal import LogJournal

TWO_EVENTS = b"000 submitted\n...\n001 executing\n...\n"


@pytest.mark.parametrize("kept_bytes", [5, 18, 25])
def test_events_that_were_torn_and_mended_are_not_doubled_by_a_second_crash(tmp_path, kept_bytes):
    log = tmp_path / "job.log"
    log.write_bytes(TWO_EVENTS[:kept_bytes])

    for _ in ("the shadow that mends the log", "the shadow after it"):
        file = LogFile(str(log), LogJournal(tmp_path / "journal"))
        file.append(deque([Entry(1, TWO_EVENTS, is_doubtful=True)]))
        file.close()

    assert log.read_bytes() == TWO_EVENTS
