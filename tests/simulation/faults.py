"""The random faults. Each takes a host, and one that lasts schedules its own end."""

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.protocol.messages.collector import Advertise
from pybatchd.common.protocol.messages.machine import DrainMachine, DrainSpeed, VacateSlots
from pybatchd.common.protocol.roles import Role
from simulation import journal
from simulation.configs import draw_settings
from simulation.users import ask_once, meddle, run_command

_WRONG_DATE_S = 200.0


def kill(world, host):
    if victim := _pick_daemon(world, host):
        _announce(victim, "kill -9")
        victim.die()


def kill_between_effects(world, host):
    if victim := _pick_daemon(world, host):
        world.counts["faults"] += 1
        victim.effects_left = world.chance.randint(0, 8)


def restart(world, host):
    _announce(host, "all daemons but the starters restart")
    for process in list(host.processes.values()):
        if process.role not in (Role.CLIENT, Role.DAGMAN, Role.STARTER) and process.name != "mute":
            process.die()


def pause(world, host):
    if (victim := _pick_daemon(world, host)) and not victim.is_paused:
        victim.is_paused = True
        _announce_for_a_while(victim, "paused", setattr, victim, "is_paused", False)


def break_connection(world, host):
    if (victim := _pick_daemon(world, host)) and victim.ends:
        end = world.chance.choice(list(victim.ends.values()))
        _announce(victim, f"its connection with {end.other.process} breaks")
        for side in (end, end.other):
            side.break_off(world.span(0.001, 20 if end.is_remote else 0.1))


def repeat_messages(world, host):
    host.repeats_itself = True
    _announce_for_a_while(host, "reports and orders go twice", setattr, host, "repeats_itself", False)


def partition(world, host):
    others = [other for other in world.hosts if other is not host and world.happens(0.7)]
    outwards, inwards = [(host, other) for other in others], [(other, host) for other in others]
    cuts = world.chance.choice([outwards, inwards, outwards + inwards])
    if cuts:
        world.cuts.update(cuts)
        ways = ", ".join(f"{source} > {target}" for source, target in cuts)
        _announce_for_a_while(host, f"nothing passes {ways}", world.cuts.subtract, cuts)


def fill_disk(world, host):
    host.is_disk_full = host.may_have_lost_journals = True
    _announce_for_a_while(host, "the disk is full", setattr, host, "is_disk_full", False)


def set_clock(world, host, jump_s=None):
    jump_s = jump_s or world.span(1, 100_000) * world.chance.choice([-1, 1])
    _announce(host, f"the wall clock jumps by {jump_s:+.0f} s")
    host.wall_offset_s += jump_s
    world.after(_WRONG_DATE_S, _correct_clock, world, host, jump_s)


def _correct_clock(world, host, jump_s):
    """A policy that compares two hosts' clocks may evict for ever while they differ."""
    if world.compares_clocks:
        world.tell(host, f"the wall clock is set back by {jump_s:+.0f} s")
        host.wall_offset_s -= jump_s


def break_machine(world, host):
    if "startd" in host.installed:
        host.is_broken = True
        _announce_for_a_while(host, "every job fails here", setattr, host, "is_broken", False)


def sleep(world, host):
    host.is_awake = False
    _announce_for_a_while(host, "asleep", setattr, host, "is_awake", True)


def lose_power(world, host):
    host.halt(is_silent=True)
    host.disk.lose_unsynced()
    journal.lose_unsynced(host)
    _announce_for_a_while(host, "without power", host.boot)


def shut_down(world, host):
    """Order a stop, and cut the power soon after, perhaps before the master has finished."""

    def halt():
        if host.is_up:
            host.halt(is_silent=False)
            _announce_for_a_while(host, "shut down", host.boot)

    stop = world.chance.choice([StopMode.PEACEFUL, StopMode.GRACEFUL, StopMode.FAST])
    _announce(host, f"is told to stop: {stop.name}")
    host.master.order(stop)
    world.after(world.span(0.01, 10), halt)


def reconfigure(world, host):
    world.counts["faults"] += 1
    for daemon in host.settings:
        host.settings[daemon] = draw_settings(host, daemon)
        if process := host.processes.get(daemon):
            process.reconfigure(host.settings[daemon])


def advertise_nonsense(world, host):
    central = world.hosts[0]
    addresses = [central.address_of("mute"), central.address_of("collector"), "<192.0.2.99:9>", "nonsense"]
    ghost = {"MyType": "Submitter", "Name": "ghost@lab", "ScheddName": "ghost", "IdleJobs": 5}
    ad = world.chance.choice(
        [
            ghost,
            {"MyType": "Submitter", "MyAddress": addresses[0]},
            ghost | {"MyAddress": world.chance.choice(addresses)},
            {"MyType": "Machine", "Name": f"slot1@{host}", "Cpus": 64, "Requirements": Expr("1 / 0")},
        ]
    )
    _announce(central, f"a bad ad: {ad}")
    run_command(central, "pool", "collector", ask_once(Advertise([ClassAd(ad)])))


def clear_machine(world, host):
    if "startd" in host.installed:
        drain = DrainMachine(speed=world.chance.choice(list(DrainSpeed)), resume_on_completion=True)
        request = world.chance.choice([drain, VacateSlots(fast=world.happens(0.5))])
        _announce(host, request)
        run_command(host, "pool", "startd", ask_once(request))


def change_mind(world, host, job=None):
    """Have the owner of a queued job hold, remove, suspend or edit it."""
    queued = [each for each in world.auditor.jobs.values() if not each.has_left]
    if job and job.parent and world.happens(0.5):
        job = world.auditor.jobs[job.parent]
    if job := job or (queued and world.chance.choice(queued)):
        world.counts["faults"] += 1
        run_command(job.host, job.owner, "schedd", meddle(world, job))


# No job may notice these, as long as its starter is spared and its lease is long.
HARMLESS = (
    kill,
    kill_between_effects,
    restart,
    pause,
    break_connection,
    repeat_messages,
    partition,
    fill_disk,
    set_clock,
    reconfigure,
    advertise_nonsense,
)
HARMFUL = (sleep, lose_power, shut_down, clear_machine, change_mind, break_machine)


def _pick_daemon(world, host):
    spared = (Role.CLIENT, Role.STARTER) if world.is_gentle else (Role.CLIENT,)
    daemons = [each for each in host.processes.values() if each.role not in spared and each.name != "mute"]
    return world.chance.choice(daemons) if daemons else None


def _announce(victim, what):
    victim.world.counts["faults"] += 1
    victim.world.tell(victim, f"FAULT: {what}")


def _announce_for_a_while(victim, what, undo, *arguments):
    def end():
        world.tell(victim, f"no longer: {what}")
        undo(*arguments)
        world.unblock()

    world = victim.world
    _announce(victim, what)
    world.after(world.span(0.3, 10) if world.happens(0.6) else world.chance.uniform(10, 30), end)
