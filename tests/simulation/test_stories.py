"""Bugs that the simulation has found, each as a script, because a seed's story changes with the product."""

from collections import deque

import pytest

from pybatchd.common.classad import Expr
from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.common.protocol.messages.runs import BundlesHere, ForgetBundles, RunsEnded
from pybatchd.common.protocol.schema import encode
from pybatchd.daemons.shadow.userlog.journal import LogJournal
from pybatchd.daemons.shadow.userlog.log_file import LogEntry, UserLogFile
from pybatchd.daemons.startd.model.events import Reconfigured
from simulation import faults, users
from simulation.configs import read_settings
from simulation.dags import Flow
from simulation.pool import simulate
from simulation.stage import JOB, calm_pool, host_of_first_run, submit, submit_unanswered, wait_for

TWO_EVENTS = b"000 submitted\n...\n001 executing\n...\n"


@pytest.mark.parametrize("kept_bytes", [5, 18, 25])
def test_events_that_were_torn_and_repaired_are_not_doubled_by_a_second_crash(tmp_path, kept_bytes):
    log = tmp_path / "job.log"
    log.write_bytes(TWO_EVENTS[:kept_bytes])

    for _ in ("the shadow that repairs the log", "the shadow after it"):
        file = UserLogFile(str(log), LogJournal(tmp_path / "journal"))
        file.append(deque([LogEntry(1, TWO_EVENTS, may_be_written=True)]))
        file.close()

    assert log.read_bytes() == TWO_EVENTS


def play(story):
    """Run the script under a few seeds, each of which gives it other timings."""
    for seed in range(1, 4):
        result = simulate(seed, script=story)
        assert not result.violation, f"{result.story}\n{result.violation}"


def test_a_bundle_that_arrives_after_its_lease_starts_nothing():
    def story(world):
        calm_pool(world)
        (schedd,), (first, second) = world.submit_hosts, world.execute_hosts
        world.cuts[schedd, first] += 1
        submit(schedd, Requirements=Expr(f'TARGET.Machine == "{first}" || NumJobMatches =?= 1'))
        assert host_of_first_run(world) is second

        # The StartBundle has been on its way all this time, and the ForgetBundles behind it is lost.
        (end,) = (each for each in first.processes["startd"].ends.values() if each.peer.name == schedd.name)
        while len(end._coming) > 1:
            end._coming.pop()
        world.cuts.clear()
        world.unblock()

    play(story)


def test_a_new_startd_does_not_report_as_gone_the_job_of_a_paused_starter():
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


def lose_the_order_to_forget(world, then):
    """The schedd of a system pool commits its only job's result, and its starter does not hear so."""
    calm_pool(world, is_system_pool=True)
    (host,) = world.submit_hosts
    submit(host, JobUniverse=12, SimSeconds=1)
    host_of_first_run(world)
    schedd, starter = host.processes["schedd"], host.processes["starter@alice@lab"]
    send = schedd.send
    schedd.send = lambda peer, message: (
        then(schedd) if isinstance(message, ForgetBundles) else send(peer, message)
    )
    world.run_for(2)
    assert not starter.is_quiet or not schedd.is_alive
    return host, starter


def test_a_new_schedd_tells_a_starter_to_forget_a_result_that_is_already_committed():
    def story(world):
        _, starter = lose_the_order_to_forget(world, then=lambda schedd: schedd.die())
        world.run_for(5)
        assert starter.is_quiet

    play(story)


def test_a_peaceful_stop_does_not_wait_for_ever_for_a_result_that_nobody_wants():
    def story(world):
        host, _ = lose_the_order_to_forget(world, then=lambda schedd: None)
        host.master.order(StopMode.PEACEFUL)
        wait_for(world, lambda: host.master.is_finished)
        host.halt(is_silent=False)
        host.boot()

    play(story)


def test_two_users_stop_preempting_each_other_once_the_clocks_that_their_policy_compares_agree():
    def story(world):
        calm_pool(world, execute_hosts=1)
        central, (host,) = world.hosts[0], world.submit_hosts
        rule = "RemoteUserPrio > 1.2 * SubmitterUserPrio && time() - JobStart > 70"
        text = f"PRIORITY_HALFLIFE = 30; PREEMPTION_REQUIREMENTS = {rule}"
        central.settings["negotiator"], world.compares_clocks = read_settings("negotiator", text), True
        central.processes["negotiator"].die()
        faults.set_clock(world, central, jump_s=218)
        for account in ("alice", "bob"):
            users.run_command(host, account, "schedd", users.submit(host, account, JOB, 1))
        world.run_for(190)
        assert world.counts["runs"] > 4 and not any(job.has_left for job in world.auditor.jobs.values())

    play(story)


@pytest.mark.parametrize("late_host", ["central", "submit0", "execute0"])
def test_the_wait_after_a_full_disk_ends_though_a_clock_is_set_back(late_host):
    def story(world):
        calm_pool(world, execute_hosts=1)
        (machine,) = world.execute_hosts
        # Just after a poll, so that the machine does not rest before the job comes.
        world.run_for(1)
        machine.is_disk_full = True
        submit(world.submit_hosts[0], ShouldTransferFiles="YES", SimSeconds=1)
        wait_for(world, lambda: world.counts["run_ended"])

        machine.is_disk_full = False
        faults.set_clock(world, next(host for host in world.hosts if host.name == late_host), jump_s=-5000)

    play(story)


def test_the_wait_for_another_machine_ends_though_the_clock_is_set_back():
    def story(world):
        calm_pool(world)
        (host,), (machine, other) = world.submit_hosts, world.execute_hosts
        submit(host, Requirements=Expr(f'TARGET.Machine == "{other}"'))
        host_of_first_run(world)
        machine.is_broken = True
        submit(host, OnExitRemove=Expr("ExitCode =?= 0"), SimSeconds=1)
        wait_for(world, lambda: world.counts["run_ended"])

        machine.is_broken = False
        faults.set_clock(world, host, jump_s=-5000)
        world.run_for(20)
        assert world.auditor.jobs[f"{host}#2.0"].has_succeeded

    play(story)


def test_a_result_that_waits_for_its_schedd_takes_no_slot_from_another_owners_job():
    def story(world):
        calm_pool(world, submit_hosts=2, execute_hosts=1, lease_s=600, is_system_pool=True)
        first, second = world.submit_hosts
        submit(first, SimSeconds=2)
        host = host_of_first_run(world)
        first.is_awake = False
        world.run_for(3)
        host.processes["startd"].die()
        users.run_command(second, "bob", "schedd", users.submit(second, "bob", JOB, 2))
        wait_for(world, lambda: world.counts["runs"] == 2)

        # The new startd hears of the ended run first, and of the live one before it hears of that end.
        alices = host.processes["starter@alice@lab"]
        send, late = alices.send, []
        alices.send = lambda *sent: late.append(sent) if isinstance(sent[1], RunsEnded) else send(*sent)
        host.processes["starter@bob@lab"].is_paused = True
        host.processes["startd"].die()
        wait_for(world, lambda: late)
        host.processes["starter@bob@lab"].is_paused = False
        world.unblock()
        world.run_for(1)
        alices.send = send
        send(*late[0])
        world.run_for(20)
        first.is_awake = True
        world.unblock()

    play(story)


def test_a_submit_is_not_queued_twice_although_the_clock_jumps_by_days_before_its_retry():
    def story(world):
        calm_pool(world)
        (host,) = world.submit_hosts
        submit_unanswered(world, host)
        faults.set_clock(world, host, jump_s=200_000)
        submit(host, SimSeconds=1)
        world.run_for(1)
        host.processes["schedd"].die()

    play(story)


@pytest.mark.parametrize("is_successor_cut_off", [False, True])
def test_the_late_greeting_of_a_dead_startd_does_not_end_its_successors_job(is_successor_cut_off):
    def story(world):
        calm_pool(world, execute_hosts=1, lease_s=600)
        (schedd,), (host,) = world.submit_hosts, world.execute_hosts
        host.processes["startd"].die()
        startd = wait_for(world, lambda: host.processes.get("startd"))
        send, greeted = startd.send, []

        def greet_late(peer, message):
            if isinstance(message, BundlesHere):
                startd.ends[peer].other.expect(encode(message), 30)
                greeted.append(peer)
            else:
                send(peer, message)

        startd.send = greet_late
        wait_for(world, lambda: greeted)
        startd.die()
        submit(schedd)
        host_of_first_run(world)
        if is_successor_cut_off:
            host.processes["startd"].hang_up(greeted[0].dialled)
            world.run_for(40)
            host.processes["startd"].stay_linked(greeted[0].dialled)

    play(story)
