"""A real startd with real probes, between a fake collector and a fake starter."""

import contextlib
import os
import signal
import time

import pytest

from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.common.protocol.messages.runs import BundlesHere
from pybatchd.common.protocol.roles import Role
from support.peers import PlayedDaemon
from support.waiting import wait_until

ROLES = (Role.COLLECTOR, Role.STARTER)


@pytest.fixture
def start(pool):
    """Starts the startd, and returns a function that waits for a slot ad which meets a condition."""
    with contextlib.ExitStack() as stack:

        def start(config):
            pool.configure(config)
            listeners = [stack.enter_context(PlayedDaemon(role, pool.home)) for role in ROLES]
            pool.start_alone("startd")
            collector, starter = (stack.enter_context(listener.accept()) for listener in listeners)
            starter.send(BundlesHere([]))
            return lambda fits=bool: collector.expect(UpdateAds, lambda m: m.ads and fits(m.ads[0])).ads[0]

        yield start


def test_probes_feed_ads_and_policies_and_each_bad_one_fails_alone(pool, start):
    scripts = {
        "once": 'echo "Word = \\"$1 $GREETING\\""; echo -',
        "often": f"cat {pool.work}/reading",
        "stream": 'echo "Tick = 1"; echo -; sleep 0.2; echo "Tick = 2"; echo -; exec sleep 100',
        "hangs": "sleep 101 & wait",
        "floods": "exec yes 'A = 1'",
        "babbles": "echo not an ad",
        "fails": "exit 3",
    }
    for name, body in scripts.items():
        pool.write(name, f"#!/bin/sh\n{body}\n")
    pool.write("reading", "Heat = 20\n")
    next_ad = start(f"""
        IS_OWNER = Heat > 50
        use FEATURE : StartdCronOneShot(once, {pool.work}/once, "'good day'")
        STARTD_CRON_once_PREFIX = My
        STARTD_CRON_once_ENV = GREETING=world
        use FEATURE : StartdCronPeriodic(often, 0.1s, {pool.work}/often)
        use FEATURE : StartdCronContinuous(stream, {pool.work}/stream)
        use FEATURE : StartdCronPeriodic(hangs, 0.2, {pool.work}/hangs)
        STARTD_CRON_hangs_KILL = true
        use FEATURE : StartdCronOneShot(floods, {pool.work}/floods)
        use FEATURE : StartdCronPeriodic(babbles, 0.1, {pool.work}/babbles)
        use FEATURE : StartdCronOneShot(fails, {pool.work}/fails)
        use FEATURE : StartdCronOneShot(missing, {pool.work}/missing)
    """)
    ad = next_ad(lambda ad: ad.get("Tick") == 2 and "MyWord" in ad and "Heat" in ad)
    assert (ad["MyWord"], ad["State"]) == ("good day world", "Unclaimed")
    pool.write("reading", "Heat = 70\n")
    assert next_ad(lambda ad: ad["State"] == "Owner")["Heat"] == 70

    expected = {
        "BABBLES": "output:1",
        "FAILS": "status is 3",
        "FLOODS": "64 KiB",
        "HANGS": "limit of 0.2 s",
        "MISSING": "No such file",
    }

    def failures():
        return sorted((e["probe"], e["reason"]) for e in pool.log("startd") if e["event"] == "probe_failed")

    wait_until(lambda: len(failures()) >= len(expected), "every failure to be logged")
    for (probe, reason), (name, words) in zip(failures(), expected.items(), strict=True):
        assert probe == name
        assert words in reason

    os.kill(pool.home.pid("startd"), signal.SIGTERM)
    wait_until(lambda: not pool.processes(), "the probes to end with the startd")


def test_using_a_console_device_resets_the_idle_times(pool, start):
    device = pool.write("mouse", "")
    os.utime(device, (0, 0))
    next_ad = start(f"CONSOLE_DEVICES = {device}\nPOLLING_INTERVAL = 0.05\nIS_OWNER = ConsoleIdle == 0")
    assert next_ad()["State"] == "Unclaimed"
    os.utime(device, (time.time() + 600, 0))
    assert next_ad(lambda ad: ad["State"] == "Owner")["KeyboardIdle"] == 0


def test_the_probe_of_a_startd_that_was_killed_is_ended_by_the_next(pool):
    probe = pool.write("probe", f"#!/bin/sh\necho $$ >> {pool.work}/pids\nexec sleep 600\n")
    pool.configure(f"use FEATURE : StartdCronContinuous(stream, {probe})")
    pool.start_alone("startd")
    first = int(wait_until(lambda: pool.read("pids"), "the probe"))
    pool.kill("startd")
    assert first in [process.pid for process in pool.processes()]
    pool.start_alone("startd")
    wait_until(lambda: first not in [process.pid for process in pool.processes()], "the old probe to end")
