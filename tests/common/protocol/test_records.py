"""The light records that messages are made of."""

import subprocess
import sys

import pytest

from pybatchd.common.protocol.frames import ProtocolError, unpack
from pybatchd.common.protocol.messages.members import Join
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection, SpoolOpened
from pybatchd.common.protocol.schema import decode, encode


def test_two_records_do_not_share_a_default_list():
    first, second = Selection(), Selection()
    first.ids.append("1.0")

    assert second.ids == [] and first != second


def test_replace_changes_only_the_named_fields_of_a_copy():
    original = Selection(["1"], constraint="true")

    assert original.replace(owners=["ann"]) == Selection(["1"], ["ann"], "true")
    assert original.owners == []


def test_a_secret_is_left_out_when_a_message_is_shown():
    assert repr(SpoolOpened("run-1", "the ticket")) == "SpoolOpened(run='run-1')"
    assert "the secret" not in repr(Join(b"the secret", "", "", "host"))


def test_a_message_arrives_with_its_enums_and_nested_records():
    sent = ActOnJobs(Action.HOLD, Selection(owners=["ann"]))

    received = decode(*unpack(encode(sent)[4:]))

    assert received == sent and received.action is Action.HOLD


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({}, "ReserveClusters.* missing .* 'count'"),
        ({"count": "1"}, "ReserveClusters.count is str, not int"),
        ({"count": 1, "limit": 2}, "ReserveClusters has no field 'limit'"),
    ],
)
def test_a_missing_mistyped_or_unknown_field_is_refused_by_name(fields, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        decode("ReserveClusters", fields)


def test_importing_every_message_loads_no_slow_library():
    program = "import sys, pybatchd.common.protocol.rights; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], encoding="utf-8").split()

    assert {"attr", "trio", "structlog", "dataclasses"}.isdisjoint(loaded)
