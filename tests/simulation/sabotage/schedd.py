"""Faults to plant in the schedd, which the simulation must catch."""

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.run_state import WAITING_FOR_SLOT
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle import executors
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.model import job
from pybatchd.daemons.schedd.model.job_table import JobTable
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
    patch.setattr(executors, "_LEASE_FACTOR", 0.5)
    patch.setattr(executors, "_LEASE_MARGIN_S", 0.0)


@breaks("no overcommit", faults.restart)
def a_restarted_schedd_forgets_the_limits_that_its_runs_hold(patch):
    def load(original, store):
        stored = original(store)
        for each in (each for cluster in stored.clusters for each in cluster.jobs.values() if each.run):
            each.run.limits = {}
        return stored

    wrap(patch, Store, "load", load)


@breaks("one place", script=stage.schedd_killed_before_its_answer)
def the_key_of_a_submit_expires_at_once(patch):
    def submission(original, store, key):
        store._db.execute("DELETE FROM submissions WHERE parent IS NULL")
        return original(store, key)

    wrap(patch, Store, "submission", submission)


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


@breaks("one lease", faults.change_mind, fast_share=1)
def the_schedd_withdraws_a_prefetched_run_without_waiting_for_the_starter(patch):
    def stop_run(original, actions, each, *order):
        original(actions, each, *order)
        if each.run and each.run.state in WAITING_FOR_SLOT:
            actions.end_run(each, each.run)

    wrap(patch, JobActions, "stop_run", stop_run)
