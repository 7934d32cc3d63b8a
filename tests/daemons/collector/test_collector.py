"""A real collector between played daemons and real commands."""

import json

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.messages.ads import AdKey, UpdateAds
from pybatchd.common.protocol.messages.claims import Match, MatchAnswer, Recall, Schedds
from pybatchd.common.protocol.messages.collector import (
    MAX_REJECTIONS,
    AdChanges,
    Advertise,
    QueryAds,
    QueryRejections,
    WatchAds,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.rpc.connect import connect
from support.peers import dial_as
from support.waiting import wait_until

SUBMITTER = {"MyType": "Submitter", "Name": "ann@lab", "ScheddName": "s", "MyAddress": "<127.0.0.1:1>"}


@pytest.fixture(autouse=True)
def collector(pool):
    pool.start_alone("collector")


def dial(pool, role, name="host"):
    peer = dial_as(role, pool.home, Role.COLLECTOR, name)
    if role is Role.NEGOTIATOR:
        peer.send(WatchAds())
    return peer


def slot(name, **attributes):
    return ClassAd(
        {"MyType": "Machine", "Name": name, "Machine": "host", "OpSys": "LINUX", "Arch": "X86_64"}
        | {"State": "Unclaimed", "Activity": "Idle", "LoadAvg": 0.0, "Cpus": 1, "Memory": 128}
        | attributes
    )


def ask(pool, request):
    with connect(pool.home, "collector") as connection:
        return connection.ask(request)


def advertise_manually(pool, ads):
    return ask(pool, Advertise([ad if isinstance(ad, ClassAd) else ClassAd(ad) for ad in ads])).rejections


def names(pool):
    return [ad["Name"] for ad in ask(pool, QueryAds()).ads]


def advertise(pool, peer, *ads, lifetime_s=900):
    peer.send(UpdateAds(list(ads), [], lifetime_s))
    wait_until(lambda: ads[0]["Name"] in names(pool))


def status(pool, *arguments):
    return pool.run("pystatus", *arguments).stdout


def test_a_match_reaches_its_startd_and_the_answer_follows_the_ads(pool):
    match = Match("1", "host", "slot1", "s", "ann@lab", "g", ClassAd())
    with dial(pool, Role.NEGOTIATOR) as negotiator:
        # One that only connects does not take the negotiator's place.
        dial_as(Role.NEGOTIATOR, pool.home, Role.COLLECTOR, "host").socket.close()
        negotiator.send(match)
        assert negotiator.expect(MatchAnswer).refusal == "the startd host is not connected"

        with dial(pool, Role.STARTD) as startd:
            startd.expect(Schedds)
            negotiator.send(match, Recall("host", ["slot1"]))
            assert (startd.receive(), startd.receive()) == (match, Recall("host", ["slot1"]))
            startd.send(UpdateAds([slot("slot1", State="Claimed")], [], 900), MatchAnswer("1"))
            assert negotiator.receive().changed[0].ad["State"] == "Claimed"
            assert negotiator.receive() == MatchAnswer("1")

        # The slot of a startd that has gone is still listed, but is not offered.
        assert negotiator.receive() == AdChanges([], [AdKey("machine", "slot1")])
        assert names(pool) == ["slot1"]


def test_manual_ads_reach_neither_the_matching_nor_the_startds(pool):
    pool.run("pyadvertise", "UPDATE_STARTD_AD", stdin='Name = "ghost"\nCpus = 64\nRequirements = true\n')
    pool.run("pyadvertise", "UPDATE_SCHEDD_AD", stdin='Name = "rumour"\nMyAddress = "<127.0.0.1:1>"\n')
    with dial(pool, Role.SCHEDD, "real") as schedd, dial(pool, Role.STARTD) as startd:
        advertise(
            pool, schedd, ClassAd({"MyType": "Scheduler", "Name": "real", "MyAddress": "<127.0.0.1:2>"})
        )
        assert startd.expect(Schedds, lambda m: m.addresses).addresses == {"real": "<127.0.0.1:2>"}
        with dial(pool, Role.NEGOTIATOR) as negotiator:
            listed = {each.key.name: each.sender for each in negotiator.expect(AdChanges).changed}
    assert listed == {"rumour": "", "real": "real"}


def test_a_silent_daemons_ads_expire_and_it_has_to_connect_again(pool):
    with dial(pool, Role.SCHEDD) as schedd:
        schedd.send(UpdateAds([ClassAd(SUBMITTER)], [], lifetime_s=0.1))
        assert schedd.receive() is None
    assert names(pool) == []


def test_a_complete_update_drops_the_senders_other_ads_only(pool):
    with dial(pool, Role.STARTD, "a") as a, dial(pool, Role.STARTD, "b") as b:
        advertise(pool, a, slot("a1"), slot("a2"))
        advertise(pool, b, slot("b1"))
        a.send(UpdateAds([slot("a2")], [], 900, complete=True))
        assert wait_until(lambda: len(listed := names(pool)) == 2 and listed) == ["a2", "b1"]


def test_each_malformed_ad_is_rejected_and_the_last_good_one_stays(pool):
    advertise_manually(pool, [SUBMITTER | {"IdleJobs": 3}])
    for changes, reason in [
        ({"Name": None}, "it has no Name"),
        ({"Name": 7}, "its Name is not a string"),
        ({"Name": "a\x1b[2Jb"}, "unprintable"),
        ({"ScheddName": None}, "it has no ScheddName"),
        ({"MyAddress": None}, "it has no address"),
        ({"MyAddress": "nowhere"}, "its MyAddress is not an address"),
        ({"MyAddress": "<127.0.0.1:1>?x"}, "its MyAddress is not an address"),
        ({"IdleJobs": "many"}, "its IdleJobs is not a number"),
        ({"Padding": "x" * 2**20}, "over the limit"),
    ]:
        ad = {name: value for name, value in (SUBMITTER | changes).items() if value is not None}
        (rejection,) = advertise_manually(pool, [ad])
        assert reason in rejection.reason
        assert rejection in ask(pool, QueryRejections()).rejections

    assert status(pool, "-submitters", "-af", "Name", "IdleJobs") == "ann@lab 3\n"
    assert "\x1b" not in status(pool, "-rejected")
    advertise_manually(pool, [SUBMITTER])
    assert "ann@lab" not in status(pool, "-rejected")


def test_the_rejected_list_is_bounded_and_expires(pool):
    advertise_manually(pool, [{"MyType": "Submitter", "Name": f"u{n}"} for n in range(500)])
    assert len(ask(pool, QueryRejections()).rejections) == MAX_REJECTIONS

    pool.kill("collector")
    pool.configure("CLASSAD_LIFETIME = 0.1")
    pool.start_alone("collector")
    assert advertise_manually(pool, [SUBMITTER, {"MyType": "Submitter"}])
    wait_until(lambda: not ask(pool, QueryRejections()).rejections and not names(pool))


def test_pyadvertise_reports_each_ad_and_takes_ads_out_again(pool):
    good = 'Name = "ann@lab"\r\nScheddName = "s"\r\nScheddIpAddr = "<127.0.0.1:1>"\r\n'
    (pool.work / "ads").write_text(f'{good}\r\nName = "bob@lab"\r\n', encoding="utf-16", newline="")
    result = pool.run("pyadvertise", "UPDATE_SUBMITTOR_AD", "ads", status=1)
    assert result.stdout == "Sent 1 of 2 ads to the collector.\n"
    assert 'ads: the ad "bob@lab" was rejected: it has no ScheddName; it has no address' in result.stderr

    assert "stdin:2:" in pool.run("pyadvertise", "UPDATE_SCHEDD_AD", stdin="A = 1\nB = (\n", status=1).stderr
    assert "UPDATE_SCHEDD_AD?" in pool.run("pyadvertise", "UPDATE_SCHED_AD", status=1).stderr
    pool.run("pyadvertise", "INVALIDATE_SUBMITTOR_ADS", stdin='Requirements = TARGET.Name == "ann@lab"')
    assert names(pool) == []


def test_a_running_daemons_ad_cannot_be_replaced_or_removed_by_hand(pool):
    with dial(pool, Role.STARTD) as startd:
        advertise(pool, startd, slot("slot1"))
        for command in ("UPDATE_STARTD_AD", "INVALIDATE_STARTD_ADS"):
            assert (
                "running daemon" in pool.run("pyadvertise", command, stdin='Name = "slot1"', status=1).stderr
            )
        assert status(pool, "-af", "Memory") == "128\n"


def test_a_query_spans_pages_and_its_projection_includes_referenced_attributes(pool):
    ads = [slot(f"slot{n}", Number=n, Double=Expr("2 * Number")) for n in range(1200)]
    advertise_manually(pool, ads)

    shown = status(pool, "-constraint", "Number % 2 == 1", "-af", "Double").split()
    assert shown == [str(2 * n) for n in range(1, 1200, 2)]
    assert "does not parse" in pool.run("pystatus", "-constraint", "1 +", status=1).stderr


def test_pystatus_lays_its_tables_out_as_condor_status_does(pool):
    claimed = {"State": "Claimed", "Activity": "Busy", "ParentSlot": "slot1@host", "RemoteUser": "ann@lab"}
    machine = [slot("slot1@host", Cpus=3, Memory=23462), slot("slot1_1@host", **claimed)]
    advertise_manually(pool, [*machine, SUBMITTER | {"RunningJobs": 1, "IdleJobs": 2, "HeldJobs": 0}])

    table = [
        "Name               OpSys      Arch   State     Activity LoadAv Mem    ActvtyTime",
        "",
        "slot1@host         LINUX      X86_64 Unclaimed Idle      0.000 23462   [Unknown]",
        "slot1_1@host       LINUX      X86_64 Claimed   Busy      0.000   128   [Unknown]",
    ]
    totals = [
        "",
        "               Total Owner Claimed Unclaimed Matched Preempting  Drain Backfill BkIdle",
        "",
        "  X86_64/LINUX     2     0       1         1       0          0      0        0      0",
        "",
        "         Total     2     0       1         1       0          0      0        0      0",
    ]
    assert status(pool).splitlines() == table + totals
    assert status(pool, "-total").splitlines() == totals
    assert status(pool, "-compact").splitlines()[2].split()[2:8] == ["1", "4", "0", "23.04", "3", "22.91"]
    assert status(pool, "-submitters").splitlines()[-1].split() == ["Total", "1", "2", "0"]
    assert status(pool, "-avail", "-af", "Name") == "slot1@host\n"
    assert status(pool, "-run", "-af", "RemoteUser") == "ann@lab\n"
    assert status(pool, "-any", "-af", "MyType").split() == ["Submitter", "Machine", "Machine"]
    assert status(pool, "host", "-sort", "Memory", "-limit", "1", "-af", "Name") == "slot1_1@host\n"
    assert [ad["Cpus"] for ad in json.loads(status(pool, "slot1@host", "-json"))] == [3]
    assert "nothing is named nosuch" in pool.run("pystatus", "nosuch", status=1).stderr
