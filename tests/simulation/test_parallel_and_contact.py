"""How parallel jobs share a pool, and how a silent host is seen, on all real cores in virtual time."""

import pytest

from pybatchd.common.classad import Expr
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.daemons.startd.model.events import KillStarter
from pybatchd.daemons.starter.orders import ServeSlot
from simulation import users
from simulation.configs import read_settings
from simulation.pool import simulate
from simulation.stage import JOB, calm_pool, host_of_first_run, submit, wait_for

LOG = "/home/alice/job.log"
SUSPENDS = "WANT_SUSPEND = true; SUSPEND = true; CONTINUE = false"


def play(story):
    result = simulate(1, script=story)
    assert not result.violation, f"{result.story}\n{result.violation}"


def nodes(count, **attributes):
    return users.parallel_attributes([{}] * count) | attributes


def configure(host, daemon, text):
    host.settings[daemon] = read_settings(daemon, text)
    host.processes[daemon].reconfigure(host.settings[daemon])
    host.world.run_for(1)


def submit_as(world, account, size=1, **attributes):
    """Submit to the first submit host, and return the first job."""
    host, before = world.submit_hosts[0], len(world.auditor.jobs)
    users.run_command(host, account, "schedd", users.submit(host, account, JOB | attributes, size))
    return wait_for(world, lambda: list(world.auditor.jobs.values())[before:])[0]


@pytest.mark.parametrize("account", ["alice", "bob"])
def test_a_stream_of_small_jobs_cannot_starve_a_parallel_job(account):
    def story(world):
        calm_pool(world, execute_hosts=3)
        submit_as(world, account, 90, SimSeconds=3, SimStragglerRate=0.5)
        world.run_for(4)
        job, submitted_at = submit_as(world, "alice", **nodes(3, SimSeconds=1)), world.time
        wait_for(world, lambda: job.processes)
        assert world.time - submitted_at < 12

    play(story)


@pytest.mark.parametrize("earlier", [1, 5], ids=["runs", "waits_for_an_unwilling_machine"])
def test_an_earlier_parallel_job_of_the_same_user_does_not_let_small_jobs_starve_the_next(earlier):
    def story(world):
        calm_pool(world, execute_hosts=5)
        configure(world.execute_hosts[4], "startd", "NUM_CPUS = 1; MEMORY = 1024; START = false")
        first = submit_as(world, "alice", **nodes(earlier, SimSeconds=250))
        world.run_for(1)
        submit_as(world, "bob", 50, SimSeconds=3, SimStragglerRate=0.5)
        world.run_for(4)
        job, submitted_at = submit_as(world, "alice", **nodes(3, SimSeconds=1)), world.time
        wait_for(world, lambda: job.processes)
        assert world.time - submitted_at < 15
        users.run_command(first.host, "alice", "schedd", users.act(world, first, first.id, [Action.REMOVE]))

    play(story)


@pytest.mark.parametrize("suspending", [[0], [0, 1]], ids=["one", "both"])
def test_all_nodes_are_frozen_until_the_last_machine_that_suspends_one_lets_it_continue(suspending):
    def story(world):
        calm_pool(world, execute_hosts=3)
        job = submit_as(world, "alice", **nodes(3, SimSeconds=100))
        wait_for(world, lambda: len(job.processes) == 3)
        machine, hosts = "NUM_CPUS = 1; MEMORY = 1024", [world.execute_hosts[each] for each in suspending]
        for host in hosts:
            host.settings["startd"] = read_settings("startd", f"{machine}; {SUSPENDS}")
            host.processes["startd"].reconfigure(host.settings["startd"])
        for host in hosts:
            world.run_for(10)
            assert job.status.name == "SUSPENDED" and all(each._is_frozen for each in job.processes)
            configure(host, "startd", machine)
        world.run_for(10)
        assert job.status.name == "RUNNING" and not any(each._is_frozen for each in job.processes)

    play(story)


def test_a_parallel_job_moves_off_a_host_whose_disk_is_full():
    def story(world):
        calm_pool(world, execute_hosts=3)
        world.execute_hosts[1].is_disk_full = True
        prefers_it = {"Rank": Expr('TARGET.Machine == "execute1"'), "ShouldTransferFiles": "YES"}
        job = submit_as(world, "alice", **nodes(2, SimSeconds=1, **prefers_it))
        world.run_for(20)
        assert job.has_completed and "no room" in job.host.disk.read(LOG)
        world.execute_hosts[1].is_disk_full = False

    play(story)


def test_a_stream_of_parallel_jobs_cannot_starve_small_jobs():
    def story(world):
        calm_pool(world)
        parallel = [submit_as(world, "alice", **nodes(2, SimSeconds=10)) for _ in range(6)]
        small = submit_as(world, "bob", SimSeconds=1)
        wait_for(world, lambda: small.processes)
        assert sum(bool(job.processes) for job in parallel) <= 2

    play(story)


def test_small_jobs_use_the_free_slots_while_a_long_job_keeps_a_parallel_job_waiting():
    def story(world):
        calm_pool(world)
        long = submit_as(world, "bob", SimSeconds=200)
        wait_for(world, lambda: long.processes)
        world.run_for(1)
        job = submit_as(world, "alice", **nodes(2, SimSeconds=1))
        world.run_for(10)
        small = submit_as(world, "carol", SimSeconds=1)
        world.run_for(5)
        assert small.has_completed and not job.processes

    play(story)


@pytest.mark.parametrize(
    ("config", "attributes"),
    [
        ("LICENCE_LIMIT = 3", {"ConcurrencyLimits": "licence"}),
        ("GROUP_NAMES = lab; GROUP_QUOTA_lab = 3", {"AccountingGroup": "lab.alice"}),
    ],
)
def test_limits_and_quotas_count_every_node(config, attributes):
    def story(world):
        calm_pool(world, execute_hosts=4)
        world.auditor._licences = 3
        configure(world.hosts[0], "negotiator", config)
        first, second = (submit_as(world, "alice", **nodes(2, SimSeconds=20, **attributes)) for _ in "12")
        world.run_for(15)
        assert (len(first.processes), len(second.processes)) == (2, 0)

    play(story)


def test_a_node_that_fits_only_one_machine_gets_that_machine():
    def story(world):
        calm_pool(world, execute_hosts=3)
        unlike = [{}, {}, {"Requirements": Expr('TARGET.Machine == "execute0"')}]
        job = submit_as(world, "alice", **users.parallel_attributes(unlike), SimSeconds=1)
        wait_for(world, lambda: len(job.processes) == 3)
        assert [str(each.starter.host) for each in job.processes if each.start.job["Node"] == 2] == [
            "execute0"
        ]

    play(story)


def test_a_desktop_runs_no_node_until_its_owner_opts_in():
    def story(world):
        calm_pool(world)
        desktop = "NUM_CPUS = 1; MEMORY = 1024; use POLICY : Desktop; START = true"
        configure(world.execute_hosts[1], "startd", desktop)
        job = submit_as(world, "alice", **nodes(2, SimSeconds=1))
        world.run_for(30)
        assert not job.processes
        configure(world.execute_hosts[1], "startd", f"{desktop}; START_PARALLEL_UNIVERSE = true")
        wait_for(world, lambda: job.processes)

    play(story)


def test_a_frozen_host_whose_connection_stays_open_is_seen_within_a_minute():
    def story(world):
        calm_pool(world, lease_s=2400)
        (schedd,) = world.submit_hosts
        submit(schedd, SimSeconds=250)
        startd = host_of_first_run(world).processes["startd"]
        world.run_for(120)
        assert "disconnected" not in schedd.disk.read(LOG)
        startd.is_paused = True
        world.run_for(45)
        assert "Job disconnected" in schedd.disk.read(LOG)
        startd.is_paused = False
        world.unblock()
        wait_for(world, lambda: "Job reconnected" in schedd.disk.read(LOG))

    play(story)


def test_a_host_that_wakes_long_after_a_lease_has_ended_does_not_kill_its_starter():
    def story(world):
        calm_pool(world, is_system_pool=True)
        submit(world.submit_hosts[0], SimSeconds=100)
        host = host_of_first_run(world)
        startd, orders = host.processes["startd"], []
        perform = startd.perform
        startd.perform = lambda order: orders.append(order) or perform(order)
        host.is_awake = False
        world.run_for(80)
        host.is_awake = True
        world.unblock()
        world.run_for(30)
        assert orders and not any(isinstance(each, KillStarter) for each in orders)

    play(story)


def test_a_host_that_slept_through_a_bundle_logs_no_reconnection_for_a_job_that_showed_no_loss():
    def story(world):
        world.is_fast = True
        calm_pool(world, execute_hosts=1, lease_s=60)
        (schedd,), (host,) = world.submit_hosts, world.execute_hosts
        starter = host.processes["starter"]
        perform = starter.perform

        def fall_asleep_in_a_bundle(effect):
            perform(effect)
            if isinstance(effect, ServeSlot) and not effect.first.is_announced:
                host.is_awake, starter.perform = False, perform

        starter.perform = fall_asleep_in_a_bundle
        submit(schedd, 2, SimSeconds=0.15)
        wait_for(world, lambda: world.counts["contact_lost"])
        host.is_awake = True
        world.unblock()
        wait_for(world, lambda: all(job.has_left for job in world.auditor.jobs.values()))
        assert "\n023 " not in schedd.disk.read(LOG)

    play(story)
