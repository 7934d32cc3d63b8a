"""Every message is either granted between hosts, or listed here as one that stays on its host."""

import importlib
import pkgutil

import pytest

from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.pool.security.vouching import ANY, GRANTS
from pybatchd.common.protocol import messages
from pybatchd.common.protocol.schema import SENDERS, Role
from pybatchd.daemons.schedd.requests.handlers import Query

for module in pkgutil.iter_modules(messages.__path__):
    importlib.import_module(f"{messages.__name__}.{module.name}")

# The modules of the messages that two daemons exchange, and those among them that are meant for a third.
LINKS = {
    (Role.SCHEDD, Role.STARTD): ("runs claims mending", "OutputRead Demand Notify"),
    (Role.STARTD, Role.SCHEDD): (
        "runs claims mending",
        "StartRun WithdrawRun StopRun FreezeRun ForgetRuns LeasesRenewed ReadOutput WriteInput MatchAnswer",
    ),
    (Role.SCHEDD, Role.NEGOTIATOR): ("claims", "ReleaseClaim"),
    (Role.NEGOTIATOR, Role.SCHEDD): ("claims reasons", "Match Recall"),
    (Role.STARTD, Role.COLLECTOR): ("ads claims members machine directory", "ClaimGranted ClaimClosed"),
    (Role.SCHEDD, Role.COLLECTOR): ("ads members directory", ""),
}


@pytest.mark.parametrize(("sender", "receiver"), LINKS)
def test_a_daemon_on_another_host_may_send_every_message_that_is_meant_for_its_peer(sender, receiver):
    modules, for_others = (set(words.split()) for words in LINKS[sender, receiver])
    meant = {
        name
        for name, (kind, senders) in SENDERS.items()
        if sender in senders and kind.__module__.rpartition(".")[2] in modules
    } - for_others
    grants = [GRANTS[key] for standing in HostRole if (key := (standing, sender, receiver)) in GRANTS]

    assert meant and grants
    for granted in grants:
        assert granted is ANY or meant - granted == set()


def test_a_command_on_any_host_may_ask_a_schedd_everything_that_changes_nothing():
    reads = {kind.__name__ for kind in Query.__args__} | {"AwaitJobs", "ExplainJobs"}
    for standing in (HostRole.EXECUTE, HostRole.SUBMIT, HostRole.CENTRAL):
        assert GRANTS[standing, Role.CLIENT, Role.SCHEDD] == reads
