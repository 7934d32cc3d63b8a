"""A system pool's startd, which has one starter for each owner and trusts none with another's runs."""

import pytest

from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    RunEnded,
    RunOutcome,
    RunsEnded,
    StartBundle,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.messages.streams import DialStream, StreamUse
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Connected, Peer, Received, WantWorkers
from pybatchd.daemons.startd.model.events import KillStarter, StarterRefused, StartersFound
from pybatchd.daemons.startd.model.starter_links import RECONNECT_WAIT_S
from pybatchd.daemons.startd.policy.policy_enforcement import OVERSTAY_S
from pybatchd.daemons.startd.runs.bundle_tracking import STARTER_WAIT_S

ANNS, BENS = "starter@ann@lab", "starter@ben@lab"


@pytest.fixture
def host(bench):
    host = bench()
    host.signing_key = b"secret"
    boot(host)
    return host


def boot(host, *found):
    host.boot(peers=[Role.COLLECTOR])
    host.feed(StartersFound(frozenset(found)))
    if not found:
        host.connect(Role.SCHEDD)


def offer(host, run, user, lease_s=1000):
    job = {"RequestCpus": 1, "RequestMemory": 100, "RequestDisk": 10}
    host.send_bundle(run, host.claim(), {run: "1.0"}, lease_s, job=job, user=user, is_announced=True)


def come_up(host, name, *starts):
    peer = Peer(Role.STARTER, "host", "", name)
    host.feed(Connected(peer), Received(peer, BundlesHere([start.bundle for start in starts], list(starts))))
    return peer


def wanted(host):
    return [effect.names for effect in host.effects if isinstance(effect, WantWorkers)][-1]


def test_a_run_waits_for_its_owners_starter_and_no_other_starter_can_report_on_it(host):
    offer(host, "a", "ann@lab")
    offer(host, "b", "ben@lab")
    assert wanted(host) == {ANNS, BENS}

    bens = come_up(host, BENS)
    assert [start.bundle for start in host.told(Role.STARTER, StartBundle)] == ["b"]
    anns = come_up(host, ANNS)
    host.hear(Role.SCHEDD, DialStream("a", StreamUse.OUTPUT, "ann@lab", "ticket"))
    assert len(host.told(Role.STARTER, DialStream)) == 1

    host.told(Role.SCHEDD)
    reports = [
        RunsEnded("a", [RunEnded("a", RunOutcome.EXITED, 0.0, exit_code=0)]),
    ]
    host.feed(*(Received(bens, report) for report in reports))
    assert host.told(Role.SCHEDD) == []
    host.feed(*(Received(anns, report) for report in reports))
    assert host.told(Role.SCHEDD) == reports


def test_a_run_that_gets_no_starter_is_held_stopped_or_given_back(host):
    for run, user in (("refused", "root@lab"), ("removed", "ann@lab"), ("waiting", "ben@lab")):
        offer(host, run, user)
    host.feed(StarterRefused("starter@root@lab", "never as root"))
    host.hear(Role.SCHEDD, StopRun("removed", StopCause.REMOVE, 10.0, "pyrm"))
    host.wait(STARTER_WAIT_S)
    ends = host.results()
    assert [end.outcome for end in ends] == [RunOutcome.FAILED, RunOutcome.STOPPED, RunOutcome.LOST]
    assert ends[0].reason == "never as root"


def test_a_new_startd_adopts_only_what_its_predecessor_gave_that_owner(host):
    offer(host, "a", "ann@lab")
    come_up(host, ANNS)
    genuine = host.starts["a"]

    boot(host, ANNS, BENS, "starter@stopped@lab")
    come_up(host, BENS, genuine, genuine.replace(bundle="made-up", user="ben@lab"))
    assert host.told(Role.STARTER, ForgetBundles) == [ForgetBundles(["a", "made-up"])]
    come_up(host, ANNS, genuine)
    assert host.told(Role.STARTER, ForgetBundles) == []

    host.ads.clear()
    host.wait(RECONNECT_WAIT_S)
    assert (KillStarter("starter@stopped@lab") in host.effects, host.ads) == (True, {})
    come_up(host, "starter@stopped@lab")
    assert host.slot_state() == "Claimed/Busy"


def test_a_starter_that_keeps_a_run_past_its_lease_is_killed(host):
    offer(host, "a", "ann@lab", lease_s=100)
    come_up(host, ANNS)
    host.wait(100 + OVERSTAY_S - 1)
    assert KillStarter(ANNS) not in host.effects
    host.wait(1)
    assert KillStarter(ANNS) in host.effects
