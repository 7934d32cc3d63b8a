"""Sharing and bad ads, with every daemon running."""

import socket
import textwrap

import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.accounting import QueryPriorities
from pybatchd.common.protocol.roles import Role
from pybatchd.rpc.connect import connect
from support.peers import PlayedDaemon
from support.waiting import wait_until


def sleep(pool, seconds, count=1, extra=""):
    return pool.submit(
        f"executable = /bin/sleep\narguments = {seconds}\n{textwrap.dedent(extra)}\nqueue {count}\n"
    )


def runs_a_job(pool):
    return pool.wait_for_history(sleep(pool, 0))["ExitCode"] == 0


def rejected(pool):
    return pool.run("pystatus", "-rejected", "-af", "Name", "Reason").stdout


def accounts(pool, attribute):
    with connect(pool.home, "negotiator") as negotiator:
        ads = negotiator.ask(QueryPriorities()).accounts
        return {ad["Name"].partition("@")[0]: ad[attribute] for ad in ads if not ad["IsAccountingGroup"]}


def measure_shares(pool, shares):
    """Each one's part of the next 20 CPU seconds, once all have arrived at their share."""
    wait_until(lambda: accounts(pool, "WeightedResourcesUsed") == shares, f"shares of {shares}")
    before = accounts(pool, "WeightedAccumulatedUsage")

    def used():
        since = {
            user: total - before[user] for user, total in accounts(pool, "WeightedAccumulatedUsage").items()
        }
        return sum(since.values()) > 20 and since

    seconds = wait_until(used)
    return {user: seconds[user] / sum(seconds.values()) * sum(shares.values()) for user in shares}


def test_a_submitter_ad_without_a_name_or_an_address_stops_nobody(pool):
    pool.start()
    for ad in ('ScheddName = "s"\nMyAddress = "<127.0.0.1:1>"', 'Name = "ghost@lab"\nScheddName = "s"'):
        pool.run("pyadvertise", "UPDATE_SUBMITTOR_AD", stdin=f"{ad}\nIdleJobs = 100\n", status=1)
    pool.run(
        "pyadvertise", "UPDATE_STARTD_AD", stdin='Name = "ghost"\nCpus = 1\nRequirements = true\nRank = 9'
    )

    assert runs_a_job(pool)
    assert rejected(pool).splitlines() == [
        "undefined it has no Name",
        "ghost@lab it has no address (MyAddress)",
    ]


def test_schedds_that_accept_and_never_answer_stop_nobody(pool):
    pool.start("NEGOTIATOR_TIMEOUT = 1")
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        PlayedDaemon(Role.SCHEDD, pool.home, "polite", publish=False) as polite,
    ):
        for name, port in [("mute", mute.getsockname()[1]), ("polite", polite.address.port)]:
            ad = f'Name = "a@{name}"\nScheddName = "{name}"\nMyAddress = "<127.0.0.1:{port}>"\nIdleJobs = 9\n'
            pool.run("pyadvertise", "UPDATE_SUBMITTOR_AD", stdin=ad)
        with polite.accept():
            assert runs_a_job(pool)
            wait_until(lambda: rejected(pool).count("has not answered the negotiator") == 2)
            assert runs_a_job(pool)
        pool.run("pyadvertise", "INVALIDATE_SUBMITTOR_ADS", stdin='Requirements = regexp("^a@", Name)')
        wait_until(lambda: rejected(pool) == "")


def test_ads_that_point_at_the_pools_other_daemons_stop_nobody(pool):
    pool.start()
    daemons = ("collector", "negotiator", "startd", "schedd")
    ads = (f'Name = "false-{name}"\nMyAddress = "{pool.home.address(name)}"\n' for name in daemons)
    pool.run("pyadvertise", "UPDATE_SCHEDD_AD", stdin="\n".join(ads))

    wait_until(lambda: rejected(pool).count("not a schedd") == 3)
    assert runs_a_job(pool)
    assert sum(line["event"] == "matched" for line in pool.log("negotiator")) == 1


def test_a_job_whose_requirements_is_an_error_fails_alone_and_runs_once_fixed(pool):
    pool.start()
    broken = sleep(pool, 0, extra='requirements = Memory > "lots"\npriority = 10')
    assert runs_a_job(pool)
    assert "Requirements is ERROR" in wait_until(lambda: rejected(pool))
    assert pool.job(broken)["JobStatus"] == JobStatus.IDLE

    pool.run("pyqedit", broken, "Requirements", "true")
    assert pool.wait_for_history(broken)["ExitCode"] == 0
    wait_until(lambda: rejected(pool) == "")


def test_usage_converges_to_the_priority_factors_though_one_user_came_first(pool):
    pool.start("NUM_CPUS = 7\nUID_DOMAIN = lab")
    for user, factor in [("ann", 4000), ("bob", 2000), ("cy", 1000)]:
        pool.run("pyuserprio", "-setfactor", f"{user}@lab", factor)
        sleep(pool, 0.2, 3000, f"accounting_group_user = {user}")
    shares = {"ann": 1, "bob": 2, "cy": 4}

    assert measure_shares(pool, shares) == pytest.approx(shares, abs=0.3)


def test_usage_converges_to_the_groups_quotas(pool):
    pool.start("""
        NUM_CPUS = 8
        GROUP_NAMES = chem, phys
        GROUP_QUOTA_DYNAMIC_chem = 0.25
        GROUP_QUOTA_DYNAMIC_phys = 0.75
        GROUP_ACCEPT_SURPLUS = true
    """)
    shares = {"chem.ann": 2, "phys.bob": 3, "phys.cy": 3}
    for group, user in (name.split(".") for name in shares):
        sleep(pool, 0.2, 3000, f"accounting_group = {group}\naccounting_group_user = {user}")

    assert measure_shares(pool, shares) == pytest.approx(shares, abs=0.3)


def test_a_large_job_gets_through_a_stream_of_small_ones(pool):
    pool.start()
    small = sleep(pool, "0.$RANDOM_INTEGER(1, 3)", 3000)
    wait_until(lambda: pool.history(small))
    large = [
        sleep(pool, 0, extra=f"request_cpus = 4\n{how}")
        for how in ("priority = 1", "accounting_group_user = bob")
    ]

    assert [pool.wait_for_history(job)["ExitCode"] for job in large] == [0, 0]
    assert pool.queue(small)


def test_a_concurrency_limit_holds_for_two_users_through_the_deaths_of_negotiator_and_collector(pool):
    pool.start("DB_LIMIT = 1")
    pool.write("exclusive.sh", f"#!/bin/sh\nmkdir {pool.work}/db && sleep 0.1 && rmdir {pool.work}/db\n")
    for user in ("ann", "bob"):
        pool.submit(
            f"executable = exclusive.sh\nconcurrency_limits = db\naccounting_group_user = {user}\nqueue 8"
        )
    wait_until(pool.history)
    pool.kill("negotiator")
    pool.kill("collector")
    pool.wait_for_empty_queue()

    assert [job["ExitCode"] for job in pool.history()] == [0] * 16


@pytest.mark.parametrize(
    "config",
    [
        "RANK = TARGET.Urgent =?= true",
        "PREEMPTION_REQUIREMENTS = true\nNUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1_PARTITIONABLE = false",
    ],
    ids=["by rank on a partitionable slot", "by priority on a static slot"],
)
def test_a_running_job_is_preempted_and_runs_again_afterwards(pool, config):
    pool.start(f"NUM_CPUS = 1\nUID_DOMAIN = lab\n{config}")
    pool.run("pyuserprio", "-setfactor", "bob@lab", 10)
    endless = sleep(pool, 1000)
    wait_until(lambda: pool.job(endless).get("NumJobStarts") == 1)
    urgent = sleep(pool, 0, extra="+Urgent = true\naccounting_group_user = bob")

    assert pool.wait_for_history(urgent)["ExitCode"] == 0
    wait_until(lambda: pool.job(endless)["NumJobStarts"] == 2)
