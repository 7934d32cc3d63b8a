"""What the simulation has found, each retold in a few lines. A seed drifts as the product changes."""

from collections import deque

import pytest

from pybatchd.common.classad import Expr
from pybatchd.common.wire.messages.queue import Action, ActOnJobs, Selection
from pybatchd.daemons.shadow.log_file import Entry, LogFile
from pybatchd.daemons.shadow.log_journal import LogJournal
from pybatchd.daemons.startd.events import Reconfigured
from simulation import users
from simulation.configs import read_settings
from simulation.dags import Flow
from simulation.pool import build, simulate

JOB = {"JobUniverse": 5, "Requirements": True, "RequestCpus": 1, "RequestMemory": 64, "SimSeconds": 60}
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


def play(story):
    """Each of a few seeds gives the story other timings."""
    for seed in range(1, 4):
        result = simulate(seed, script=story)
        assert not result.violation, f"{result.story}\n{result.violation}"


def calm_pool(world, submit_hosts=1, execute_hosts=2, lease_s=10, is_system_pool=False):
    roles = {f"submit{number}": ["schedd"] for number in range(submit_hosts)}
    roles |= {f"execute{number}": ["startd"] for number in range(execute_hosts)}
    world.is_stormy = False
    build(world, roles, is_system_pool)
    for host in world.submit_hosts:
        host.history_jobs = 1000
        host.settings["schedd"] = read_settings("schedd", f"JOB_DEFAULT_LEASE_DURATION = {lease_s}")
    for host in world.execute_hosts:
        host.cpus = 1
        host.settings["startd"] = read_settings("startd", "NUM_CPUS = 1; MEMORY = 1024")
    world.run_for(5)


def submit(host, **attributes):
    users.run_command(host, "alice", "schedd", users.submit(host, "alice", JOB | attributes, 1))


def wait_for(world, condition):
    while not (found := condition()):
        assert world.time < 300
        world.run_for(0.0001 if world.time < 6 else 0.1)
    return found


def host_of_first_run(world):
    job = wait_for(world, lambda: next(iter(world.auditor.jobs.values()), None))
    return wait_for(world, lambda: job.processes)[0].starter.host


def test_a_start_that_arrives_after_its_lease_starts_nothing():
    def story(world):
        calm_pool(world)
        (schedd,), (first, second) = world.submit_hosts, world.execute_hosts
        world.cuts[schedd, first] += 1
        submit(schedd, Requirements=Expr(f'TARGET.Machine == "{first}" || NumJobMatches =?= 1'))
        assert host_of_first_run(world) is second

        # The order was under way all this time, and the one that revokes it is lost.
        (end,) = (each for each in first.processes["startd"].ends.values() if each.peer.name == schedd.name)
        while len(end._coming) > 1:
            end._coming.pop()
        world.cuts.clear()
        world.unblock()

    play(story)


def test_a_new_startd_does_not_disown_the_job_of_a_paused_starter():
    def story(world):
        calm_pool(world, lease_s=600, is_system_pool=True)
        submit(world.submit_hosts[0])
        host = host_of_first_run(world)
        starter = host.processes["starter@alice@lab"]

        starter.is_paused = True
        host.processes["startd"].die()
        world.run_for(30)
        starter.is_paused = False
        world.unblock()

    play(story)


def test_a_new_negotiator_gives_out_no_limit_until_each_schedd_with_claims_has_reported():
    def story(world):
        calm_pool(world, submit_hosts=2, lease_s=600)
        central, (first, second) = world.hosts[0], world.submit_hosts
        submit(first, ConcurrencyLimits="licence")
        host_of_first_run(world)
        submit(second, ConcurrencyLimits="licence")

        world.cuts[first, central] += 1
        central.processes["negotiator"].die()
        world.run_for(4)
        world.cuts.clear()
        world.unblock()

    play(story)


def test_a_new_negotiator_remembers_a_limits_holder_of_which_the_collector_knows_nothing():
    def story(world):
        calm_pool(world, submit_hosts=2, lease_s=600)
        central, (first, second) = world.hosts[0], world.submit_hosts
        submit(first, ConcurrencyLimits="licence")
        busy = host_of_first_run(world)
        submit(second, ConcurrencyLimits="licence")

        world.cuts[first, central] += 1
        world.cuts[busy, central] += 1
        central.processes["collector"].die()
        central.processes["negotiator"].die()
        world.run_for(8)
        world.cuts.clear()
        world.unblock()

    play(story)


def test_a_manager_that_dies_in_its_clean_up_is_logged_as_evicted():
    def story(world):
        calm_pool(world)
        (host,) = world.submit_hosts
        submit(host, **Flow(world, lambda: JOB).manager_ad())
        host_of_first_run(world)
        (manager,) = (each for each in host.processes.values() if each.name.startswith("dagman"))

        manager.is_paused = True
        users.run_command(host, "alice", "schedd", users.ask_once(ActOnJobs(Action.REMOVE, Selection(["1"]))))
        world.run_for(1)
        manager.die()

    play(story)


def test_a_job_that_was_suspended_on_a_full_disk_does_not_stay_frozen_under_the_next_startd():
    def story(world):
        calm_pool(world)
        submit(world.submit_hosts[0])
        host = host_of_first_run(world)
        startd = host.processes["startd"]

        host.is_disk_full = True
        policy = "NUM_CPUS = 1; MEMORY = 1024; WANT_SUSPEND = true; SUSPEND = true; CONTINUE = false"
        startd.post(Reconfigured(read_settings("startd", policy)))
        world.run_for(1)
        startd.die()

    play(story)
