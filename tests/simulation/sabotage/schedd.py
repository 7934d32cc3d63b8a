"""Faults to plant in the schedd, which the simulation must catch."""

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.run_state import STARTED
from pybatchd.common.protocol.messages.runs import RunOutcome
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle import leases
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.recalls import Recalls
from pybatchd.daemons.schedd.model import job
from pybatchd.daemons.schedd.model.job_table import JobTable
from pybatchd.daemons.schedd.requests import edits, handlers
from pybatchd.daemons.schedd.scheduling.run_end import RunEndings
from pybatchd.daemons.schedd.store.database import Store
from simulation import faults, stage
from simulation.sabotage.registry import breaks, wrap


@breaks("no crash", faults.change_mind)
def periodic_remove_of_a_completed_job_is_fatal(patch):
    patch.setitem(job.TRANSITIONS, JobStatus.COMPLETED, set())


@breaks("DAG removal", faults.change_mind)
def the_removal_of_a_dag_stops_after_one_node(patch):
    wrap(patch, JobTable, "descendants", lambda original, *arguments: original(*arguments)[:1])


@breaks("one lease", faults.partition)
def the_schedd_waits_only_half_a_lease(patch):
    patch.setattr(leases, "_LEASE_FACTOR", 0.5)
    patch.setattr(leases, "_LEASE_MARGIN_S", 0.0)


@breaks("no overcommit", script=stage.schedd_and_negotiator_killed_while_a_licence_is_held)
def a_restarted_schedd_forgets_the_limits_that_its_runs_hold(patch):
    def load(original, store):
        stored = original(store)
        for each in (each for cluster in stored.clusters for each in cluster.jobs.values() if each.run):
            each.run.bundle.limits = {}
        return stored

    wrap(patch, Store, "load", load)


@breaks("one place", script=stage.schedd_killed_before_its_answer)
def the_key_of_a_submit_expires_at_once(patch):
    def commit(original, store, *arguments):
        original(store, *arguments)
        store._db.execute("DELETE FROM submissions WHERE parent IS NULL")

    wrap(patch, Store, "commit", commit)


@breaks("progress", faults.kill)
def the_outcomes_of_nodes_are_not_kept(patch):
    patch.setattr(Store, "outcomes", lambda store, parent: [])


@breaks("events once", faults.change_mind)
def a_second_removal_inside_the_first_is_logged_too(patch):
    def remove(original, actions, each, reason):
        if each.status is JobStatus.REMOVED:
            actions._record_after_run(each, EventType.JOB_ABORTED, {"Reason": reason})
        return original(actions, each, reason)

    wrap(patch, JobActions, "_remove", remove)


@breaks("one lease", script=stage.hold_during_a_bundle)
def the_schedd_takes_a_bundle_back_without_waiting_for_the_starter(patch):
    def stop_run(original, actions, each, *order):
        original(actions, each, *order)
        if each.run and each.run.state not in STARTED:
            actions.end_run(each, each.run)

    patch.setattr(Recalls, "must_wait", lambda *_: False)
    wrap(patch, JobActions, "stop_run", stop_run)


@breaks("exact orders", script=stage.edit_during_a_bundle)
def an_edit_is_acknowledged_without_a_recall(patch):
    patch.setattr(handlers, "silent_host_notes", lambda _: [])
    patch.setattr(Recalls, "must_wait", lambda *_: False)


@breaks("exact orders", script=stage.hold_during_a_bundle)
def a_hold_discards_the_result_of_a_job_that_had_already_ended(patch):
    def end(original, endings, each, run, ended):
        is_held = each.status is JobStatus.HELD
        original(endings, each, run, ended.replace(outcome=RunOutcome.STOPPED) if is_held else ended)

    wrap(patch, RunEndings, "end", end)


@breaks("exact orders", script=stage.edit_during_a_bundle)
def history_shows_an_edit_that_the_job_did_not_run_with(patch):
    patch.setattr(edits, "values_run_with", lambda *_: {})
