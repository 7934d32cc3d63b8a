"""One seed: build a pool, give it work and faults, and check that it settles with nothing left over.

A pool has a central host, one or two submit hosts, one to three execute hosts and three users. One pool in
five gets only faults that no job should notice, and there each job must run exactly once. One in four has
fast hosts and bursts of tiny jobs, which run in bundles.
"""

import contextlib
import math
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.classad.eval_budget import EvalBudget
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.pool.worker_names import owner_of
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Log
from simulation import faults, journal, users
from simulation.auditor import Auditor
from simulation.configs import draw_settings
from simulation.shadow import Disk, Shadow
from simulation.shells import collector, negotiator, schedd, startd
from simulation.starter import StarterShell
from simulation.violations import ViolationError
from simulation.world import Host, World

_STORM_S = 30.0
# How long to wait, after the storm, for the next job to leave. It outlasts every fault, lease and back-off.
_PATIENCE_S = 900.0
_TIDY_INTERVAL_S = 5.0
# A job in one of these states needs no help from the administrator.
_MOVING = (JobStatus.IDLE, JobStatus.RUNNING, JobStatus.REMOVED)
_PROGRAMS = {
    "collector": collector.CollectorShell,
    "negotiator": negotiator.NegotiatorShell,
    "mute": schedd.MuteSchedd,
    "schedd": schedd.ScheddShell,
    "startd": startd.StartdShell,
}
_WORKERS = {"schedd": {"shadow": Shadow, "starter": StarterShell}, "startd": {"starter": StarterShell}}


class Result(NamedTuple):
    seed: int
    # The guarantee that was broken, and how. Both are empty for a sound seed.
    guarantee: str
    violation: str
    counts: dict
    fingerprint: int
    story: str


def simulate(seed, tells_story=False, tells_messages=False, script=None, validates=True, is_quick=False):
    """Run one seed and return its Result, with its story if it fails.

    A `script` builds the pool and causes the faults itself, in place of `improvise`.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        world = World(seed, Path(folder), tells_messages)
        world.validates, world.is_quick = validates, is_quick
        stack.enter_context(journal.simulated_clock_and_disk())
        stack.callback(_dismantle, world)
        if world.happens(0.5):
            schedd.use_small_slices(stack)
        guarantee = violation = ""
        try:
            (script or improvise)(world)
            _settle(world)
        except ViolationError as error:
            guarantee, violation = error.guarantee, str(error)
        except Exception:
            guarantee, violation = "no crash", f"no crash: {traceback.format_exc()}"
        world.counts["seconds"] = round(world.time)
        story = "\n".join(map(_line, world.story)) if violation or tells_story else ""
        return Result(seed, guarantee, violation, dict(world.counts), world.fingerprint, story)


def improvise(world, kinds=None, fast_share=0.25):
    """Build a random pool and cause random faults. Each seed has only a few kinds, so all get their turn."""
    chance = world.chance
    world.is_fast = world.happens(fast_share)
    roles = {f"submit{number + 1}": ["schedd"] for number in range(chance.randint(1, 2))}
    roles |= {f"execute{number + 1}": ["startd"] for number in range(chance.randint(1, 3 - world.is_fast))}
    if world.happens(0.3):
        roles["submit1"] += roles.pop("execute1")
    is_gentle = world.happens(0.2) and set(kinds or ()) <= set(faults.HARMLESS)
    build(world, roles, world.happens(0.5), is_gentle, licences=chance.randint(1, 2))
    possible = faults.HARMLESS + (() if is_gentle else faults.HARMFUL)
    _storm(world, kinds or chance.sample(possible, chance.choice([2, 3, 5, 8])))


def build(world, roles, is_system_pool=False, is_gentle=False, licences=1):
    """Create and boot the hosts. `roles` lists the daemons of each host but the central one."""
    world.is_system_pool, world.is_gentle = is_system_pool, is_gentle
    world.licences, world.flows = licences, []
    users.draw_habits(world)
    world.auditor = Auditor(world, world.licences)
    world.tell("pool", f"{'system' if world.is_system_pool else 'personal'}{', gentle' * world.is_gentle}")
    for name, daemons in {"central": ["collector", "negotiator", "mute"], **roles}.items():
        _install(Host(world, name), daemons)
    world.submit_hosts = [host for host in world.hosts if "schedd" in host.installed]
    world.execute_hosts = [host for host in world.hosts if "startd" in host.installed]
    for host in world.hosts:
        configured = (name for name in host.installed if name in ("negotiator", "schedd", "startd"))
        host.settings = {name: draw_settings(host, name) for name in configured}
        host.boot()


def _install(host, daemons):
    host.installed = daemons
    for name in daemons:
        host.programs |= {name: _PROGRAMS[name], **_WORKERS.get(name, {})}
    host.disk, host.saved, host.accounts = Disk(host), None, {}
    host.cpus = 2 if host.world.is_fast else host.world.chance.choice([2, 4])
    host.history_jobs = host.world.chance.choice([3, 1000])
    if "schedd" in daemons:
        host.store = schedd.new_store()


def _storm(world, kinds):
    chance = world.chance

    # A burst has so many critical moments that, at the usual rate of faults, no bundle would grow.
    fault_rate = chance.choice([0.05, 0.2]) if world.is_fast else 1

    def strike(hosts, job=None):
        fault, host = chance.choice(kinds), chance.choice(hosts)
        if fault is faults.change_mind:
            fault(world, host, job)
        elif host.is_up:
            fault(world, host)

    def on_critical_moment(hosts, job=None):
        if world.is_stormy and world.happens((0.3 if job else 0.15) * fault_rate):
            world.after(world.span(1e-5, 0.1), strike, hosts, world.auditor.jobs.get(job))

    world.on_critical_moment = on_critical_moment
    work = [users.describe_burst] * chance.randint(1, 2) if world.is_fast else []
    work += [users.describe_work] * (chance.randint(0, 1) if world.is_fast else chance.randint(2, 5))
    for describe in work:
        world.after(chance.uniform(0, _STORM_S / 2), _submit, world, *describe(world))
    for _ in range(chance.choice([0, 0, 1, 3])):
        world.after(chance.uniform(5, _STORM_S), users.follow_up, world)
    for _ in range(chance.randint(2, 14)):
        world.after(chance.uniform(3, _STORM_S), strike, world.hosts)
    world.run_for(_STORM_S)
    world.is_stormy = False
    world.tell("pool", "the storm is over")
    for host in world.hosts:
        for process in host.processes.values():
            process.effects_left = math.inf
    _submit(world, users.describe_job(world) | {"SimSeconds": 0.1}, 1)


def _submit(world, ad, size):
    host, account = world.chance.choice(world.submit_hosts), world.chance.choice(users.ACCOUNTS)
    world.tell(account, f"submits {size} to {host}: {ad}")
    users.run_command(host, account, "schedd", users.submit(host, account, ad, size))


def _settle(world):
    world.run_for(_TIDY_INTERVAL_S)
    departures, deadline = 0, _STORM_S + _PATIENCE_S
    while leftover := next(_leftovers(world), None):
        queued = [job for job in world.auditor.jobs.values() if not job.has_left]
        if (gone := len(world.auditor.jobs) - len(queued)) > departures:
            departures, deadline = gone, world.time + _PATIENCE_S
        if world.time > deadline:
            raise ViolationError(leftover[0], "; ".join(what for _, what in _leftovers(world)))
        world.auditor.parallel.check_unused_claims()
        is_hopeless = all(users.HOPELESS in job.ad for job in queued)
        for host in world.submit_hosts:
            is_stuck = (is_hopeless or job.status not in _MOVING for job in queued if job.host is host)
            if any(is_stuck) and not any(_running(host, Role.CLIENT)):
                users.run_command(host, "root", "schedd", users.tidy_up(is_hopeless))
        world.run_for(_TIDY_INTERVAL_S)
    world.auditor.check_logs()
    world.auditor.check_starts()


def _leftovers(world):
    for job in world.auditor.jobs.values():
        if not job.has_left:
            yield "progress", f"{job} is still {job.status.name}"
    for host in world.hosts:
        if not (host.is_awake and host.processes.keys() >= set(host.installed)):
            yield "progress", f"{host} is not back"
        for command in _running(host, Role.CLIENT):
            yield "progress", f"{command} has no answer"
        for starter in _running(host, Role.STARTER):
            if not starter.core.is_quiet:
                yield "no leak", f"{starter} still keeps a run"
        for worker in filter(owner_of, host.processes):
            yield "no leak", f"{host}/{worker} is still running"
        for starter, runs in host.sandboxes.items():
            if runs:
                yield "no leak", f"{host}/{starter} left the sandboxes of {sorted(runs)}"
        for process in _running(host, Role.STARTD):
            if kept := process.leftovers():
                yield "no leak", f"{process} keeps {kept}"
        if host in world.submit_hosts and (kept := schedd.leftover_tables(host.store)):
            yield "no leak", f"the store of {host} keeps {kept}"


def _running(host, role):
    return [process for process in host.processes.values() if process.role is role]


def _dismantle(world):
    EvalBudget.in_force = None
    for host in world.hosts:
        for worker in _running(host, Role.SHADOW) + _running(host, Role.STARTER):
            worker.die()
        if "schedd" in host.installed:
            host.store.close()


def _line(entry):
    time, who, what = entry
    if isinstance(what, Log):
        what = " ".join([what.event, *(f"{name}={value}" for name, value in what.fields.items() if value)])
    return f"{time:8.3f}  {who:<28} {what}"
