"""Faults to put into the product, one at a time, to see that the simulation catches each."""

import functools

import attrs

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.pool.security.vouching import GRANTS
from pybatchd.common.protocol.schema import Role
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.collector import core as collector
from pybatchd.daemons.dagman.steps import StepRecord
from pybatchd.daemons.master.core import Supervisor
from pybatchd.daemons.master.events import Dormant
from pybatchd.daemons.schedd.lifecycle import executors
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.model import job
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.store.database import Store
from pybatchd.daemons.shadow.userlog.backlog import LogBacklog
from pybatchd.daemons.shadow.userlog.log_file import UserLogFile
from pybatchd.daemons.startd.runs.leases import Leases
from pybatchd.daemons.startd.runs.run_tracking import RunTracker
from pybatchd.daemons.startd.slots.policy_evaluation import Policy
from pybatchd.daemons.starter.core import StarterCore
from simulation import faults, stage
from simulation.pool import improvise

SABOTAGES = []


def _breaks(guarantee, *kinds, hasty_share=0, script=None):
    """`kinds` are the faults that bring it out soonest. A `script` is for what chance seldom arranges."""

    def register(sabotage):
        story = script or functools.partial(improvise, kinds=kinds, hasty_share=hasty_share)
        SABOTAGES.append((sabotage, guarantee, story))
        return sabotage

    return register


def _wrap(patch, owner, name, wrapper):
    """`wrapper` gets the original, and then the arguments."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))


# Known from HTCondor.


@_breaks("no crash", faults.reconfigure)
def an_undefined_want_suspend_is_fatal(patch):
    def decide(original, policy, name, *rest):
        decision = original(policy, name, *rest)
        assert not (name == "WANT_SUSPEND" and decision.fault), "Can't evaluate WANT_SUSPEND"
        return decision

    _wrap(patch, Policy, "_decide", decide)


@_breaks("no crash", faults.change_mind)
def periodic_remove_of_a_completed_job_is_fatal(patch):
    patch.setitem(job.TRANSITIONS, JobStatus.COMPLETED, set())


@_breaks("no crash", faults.advertise_nonsense)
def a_submitter_ad_with_no_address_reaches_the_negotiator(patch):
    patch.setattr(collector, "find_flaw", lambda ad, size_bytes: None)


@_breaks("no crash", faults.kill)
def the_manager_needs_a_submit_before_a_termination(patch):
    def fold(original, record, fact):
        assert fact.proc in record.jobs or fact.status is not JobStatus.COMPLETED, "BAD EVENT"
        original(record, fact)

    _wrap(patch, StepRecord, "fold", fold)


@_breaks("DAG removal", faults.change_mind)
def the_removal_of_a_dag_stops_after_one_node(patch):
    _wrap(patch, Queue, "descendants", lambda original, *arguments: original(*arguments)[:1])


# Our own.


@_breaks("one lease", faults.partition)
def the_schedd_waits_only_half_a_lease(patch):
    patch.setattr(executors, "_LEASE_FACTOR", 0.5)
    patch.setattr(executors, "_LEASE_MARGIN_S", 0.0)


@_breaks("no overcommit", faults.restart)
def a_restarted_schedd_forgets_the_limits_that_its_runs_hold(patch):
    def load(original, store):
        stored = original(store)
        for each in (each for cluster in stored.clusters for each in cluster.jobs.values() if each.run):
            each.run.limits = {}
        return stored

    _wrap(patch, Store, "load", load)


@_breaks("one place", script=stage.schedd_killed_before_its_answer)
def the_key_of_a_submit_expires_at_once(patch):
    def submission(original, store, key):
        store._db.execute("DELETE FROM submissions WHERE parent IS NULL")
        return original(store, key)

    _wrap(patch, Store, "submission", submission)


@_breaks("events once", faults.restart)
def a_new_shadow_does_not_look_for_events_in_the_log(patch):
    patch.setattr(UserLogFile, "_drop_written", lambda file, entries, size: None)


@_breaks("progress", faults.break_connection)
def a_result_is_not_repeated_after_a_break(patch):
    def greet(original, runs, schedd):
        results = {run: run.ended for run in runs.by_id.values()}
        for run in results:
            run.ended = None
        original(runs, schedd)
        for run, ended in results.items():
            run.ended = ended

    _wrap(patch, RunTracker, "greet", greet)


@_breaks("runs once", faults.restart)
def a_new_startd_does_not_adopt_the_runs(patch):
    patch.setattr(RunTracker, "_adopt", lambda runs, *run: None)


@_breaks("progress", faults.kill)
def the_outcomes_of_nodes_are_not_kept(patch):
    patch.setattr(Store, "outcomes", lambda store, parent: [])


@_breaks("events once", faults.change_mind)
def a_second_removal_inside_the_first_is_logged_too(patch):
    def remove(original, lifecycle, each, reason):
        if each.status is JobStatus.REMOVED:
            lifecycle._record_after_run(each, EventType.JOB_ABORTED, {"Reason": reason})
        return original(lifecycle, each, reason)

    _wrap(patch, JobActions, "_remove", remove)


@_breaks("one lease", script=stage.late_answer_then_silence)
def a_lease_is_counted_from_the_answer(patch):
    def extend(original, leases, schedd, answer):
        original(leases, schedd, attrs.evolve(answer, sent_at=leases._out.now.steady))

    _wrap(patch, Leases, "extend", extend)


@_breaks("events once", script=stage.shadow_killed_behind_on_its_log)
def the_shadow_vouches_for_events_that_it_has_yet_to_write(patch):
    _wrap(patch, LogBacklog, "begin_sync", lambda original, log: max(original(log), log._accepted))


@_breaks("no leak", script=stage.power_loss_under_a_last_job)
def a_new_master_overlooks_the_folders_of_starters_that_are_gone(patch):
    def take(original, master, event):
        return [] if isinstance(event, Dormant) else original(master, event)

    _wrap(patch, Supervisor, "_take", take)


@_breaks("one lease", faults.change_mind, hasty_share=1)
def the_schedd_takes_a_job_out_of_line_without_waiting_for_the_starter(patch):
    def stop_run(original, lifecycle, each, *order):
        original(lifecycle, each, *order)
        if each.run and each.run.waits_on:
            lifecycle.end_run(each, each.run)

    _wrap(patch, JobActions, "stop_run", stop_run)


@_breaks("no crash", faults.change_mind, hasty_share=1)
def the_role_table_lacks_a_message_that_a_schedd_sends(patch):
    for standing in (HostRole.CENTRAL, HostRole.SUBMIT):
        link = (standing, Role.SCHEDD, Role.STARTD)
        patch.setitem(GRANTS, link, GRANTS[link] - {"StopRun"})


@_breaks("no overcommit", script=stage.startd_killed_over_a_line)
def a_line_outlives_the_startd_that_approved_it(patch):
    def hang_up(core, controller, now):
        controller.peer, controller.gathered = None, []

    patch.setattr(StarterCore, "_hang_up", hang_up)
