"""When a machine rests, for whom and for how long."""

import itertools

from pybatchd.common.classad import ClassAd, holds
from pybatchd.common.protocol.messages.blackhole import RunsExcused, SucceededElsewhere
from pybatchd.common.protocol.messages.claims import ClaimClosed, ClaimGranted, Match, ReleaseClaim
from pybatchd.common.protocol.messages.machine import CancelDrain
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome, RunsEnded, RunStarted
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Connected, Peer

NUMBERS = itertools.count(1)
EVERYONE = {(user, schedd) for user in ("ann", "bob", "eve") for schedd in ("schedd", "other")}


def speak_as(host, schedd):
    if host.peers[Role.SCHEDD].name != schedd:
        host.peers[Role.SCHEDD] = Peer(Role.SCHEDD, schedd, "pool", f"<127.0.0.1:{len(schedd)}>")
        host.feed(Connected(host.peers[Role.SCHEDD]))


def begin(host, user, job_id=None):
    name, job = f"n{next(NUMBERS)}", ClassAd({"User": user, "Requirements": True, "RequestMemory": 1})
    host.hear(Role.COLLECTOR, Match(name, "host", "slot1@host", host.peers[Role.SCHEDD].name, user, "g", job))
    claim = host.told(Role.SCHEDD, ClaimGranted)[-1].claim
    host.send_bundle(name, claim, {name: job_id or name}, job=job.stored, is_announced=True)
    host.hear(Role.STARTER, RunStarted(name, host.now.wall, 1))
    return name, claim


def run(host, user, code=1, seconds=0, job_id=None):
    name, claim = begin(host, user, job_id)
    host.wait(seconds)
    host.end(name, exit_code=code, started_at=host.now.wall - seconds)
    host.hear(Role.SCHEDD, ReleaseClaim(claim))
    return name


def fail_three_jobs(host, user, schedd="schedd", **how):
    speak_as(host, schedd)
    runs = [run(host, user, **how) for _ in range(3)]
    host.hear(Role.SCHEDD, SucceededElsewhere(user, runs))
    return runs


def refused(host):
    ad = host.ads["slot1"]
    jobs = {(user, schedd): ClassAd({"User": user, "ScheddName": schedd}) for user, schedd in EVERYONE}
    return {who for who, job in jobs.items() if not holds(ad["Requirements"], ad, job)}


def test_each_rest_is_twice_as_long_until_a_job_succeeds(bench):
    host = bench("REST_MAX_TIME = 200")
    for length_s in (60, 120, 200):
        runs = fail_three_jobs(host, "ann")
        assert host.told(Role.SCHEDD, RunsExcused) == [RunsExcused(runs)]
        assert host.ads["slot1"]["RestUntil"] == host.now.wall + length_s
        assert "resting: jobs of ann failed quickly" in host.answer(host.match(User="ann"))
        host.wait(length_s)
        assert "RestReason" not in host.ads["slot1"]
    run(host, "ann", code=0)
    fail_three_jobs(host, "ann")
    assert host.ads["slot1"]["RestUntil"] == host.now.wall + 60


def test_a_rest_covers_only_the_users_and_hosts_whose_jobs_failed(bench):
    host = bench()
    fail_three_jobs(host, "ann")
    assert refused(host) == {("ann", "schedd")}
    fail_three_jobs(host, "bob")
    assert refused(host) == {who for who in EVERYONE if who[1] == "schedd"}
    fail_three_jobs(host, "eve", "other")
    assert refused(host) == EVERYONE
    host.hear(Role.CLIENT, CancelDrain())
    assert refused(host) == set()


def test_failures_of_one_user_on_two_submit_hosts_do_not_close_the_machine_to_others(bench):
    host = bench()
    fail_three_jobs(host, "ann")
    fail_three_jobs(host, "ann", "other")
    assert refused(host) == {("ann", "schedd"), ("ann", "other")}


def test_failures_that_do_not_point_at_the_machine_cause_no_rest(bench):
    host = bench()
    fail_three_jobs(host, "ann", seconds=11)
    fail_three_jobs(host, "ann", job_id="1.0")
    host.hear(Role.SCHEDD, SucceededElsewhere("ann", ["made", "up", "runs"]))
    unconfirmed = [run(host, "bob") for _ in range(9)]
    before_a_success = [run(host, "eve", code) for code in (1, 1, 1, 0)]
    host.hear(Role.SCHEDD, SucceededElsewhere("eve", before_a_success + unconfirmed))
    speak_as(host, "other")
    host.hear(Role.SCHEDD, SucceededElsewhere("bob", unconfirmed))
    assert refused(host) == set()


def test_a_run_that_fails_during_the_rest_is_excused_and_its_claim_ends(bench):
    host = bench()
    late, claim = begin(host, "ann")
    fail_three_jobs(host, "ann")
    host.told(Role.SCHEDD)
    host.hear(
        Role.STARTER,
        ended := RunsEnded(late, [RunEnded(late, RunOutcome.EXITED, host.now.wall, exit_code=1)]),
    )
    assert host.told(Role.SCHEDD) == [RunsExcused([late]), ClaimClosed(claim), ended]


def test_a_full_disk_rests_the_machine_until_there_is_room(bench):
    host = bench()
    host.measure(free_disk_kib=100)
    host.wait(70)
    assert refused(host) == EVERYONE and "disk" in host.ads["slot1"]["RestReason"]
    assert [line["seconds"] for line in host.lines("rest_began")] == [60, 120]
    host.measure(free_disk_kib=10**6)
    host.wait(5)
    assert refused(host) == set()
