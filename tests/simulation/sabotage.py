"""Faults to put into the product, one at a time, to see that the simulation catches each."""

import attrs

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.wire.messages.runs import LeasesRenewed
from pybatchd.daemons.collector import core as collector
from pybatchd.daemons.dagman.steps import Record
from pybatchd.daemons.schedd import executors, job
from pybatchd.daemons.schedd.orders import Orders
from pybatchd.daemons.schedd.store import Store
from pybatchd.daemons.shadow.log_file import LogFile
from pybatchd.daemons.startd.policy import Policy
from pybatchd.daemons.startd.runs import Runs
from pybatchd.daemons.starter.core import StarterCore


def _wrap(patch, owner, name, wrapper):
    """`wrapper` gets the original, and then the arguments."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))


# Known from HTCondor.


def an_undefined_want_suspend_is_fatal(patch):
    def decide(original, policy, name, *rest):
        decision = original(policy, name, *rest)
        assert not (name == "WANT_SUSPEND" and decision.fault), "Can't evaluate WANT_SUSPEND"
        return decision

    _wrap(patch, Policy, "_decide", decide)


def periodic_remove_of_a_completed_job_is_fatal(patch):
    patch.setitem(job.TRANSITIONS, JobStatus.COMPLETED, set())


def a_submitter_ad_with_no_address_reaches_the_negotiator(patch):
    patch.setattr(collector, "find_flaw", lambda ad, size_bytes: None)


def the_manager_needs_a_submit_before_a_termination(patch):
    def fold(original, record, fact):
        assert fact.proc in record.jobs or fact.status is not JobStatus.COMPLETED, "BAD EVENT"
        original(record, fact)

    _wrap(patch, Record, "fold", fold)


def a_second_removal_cuts_the_first_short(patch):
    def give(original, orders, order, *rest):
        for task in orders._tasks:
            del task.intent.jobs[task.intent.applied + 1 :]
        original(orders, order, *rest)

    _wrap(patch, Orders, "give", give)


# Our own.


def the_schedd_waits_only_half_a_lease(patch):
    patch.setattr(executors, "_LEASE_FACTOR", 0.5)
    patch.setattr(executors, "_LEASE_MARGIN_S", 0.0)


def a_restarted_schedd_forgets_the_limits_that_its_runs_hold(patch):
    def load(original, store):
        stored = original(store)
        for each in (each for cluster in stored.clusters for each in cluster.jobs.values() if each.run):
            each.run.limits = {}
        return stored

    _wrap(patch, Store, "load", load)


def a_submit_key_is_not_stored(patch):
    patch.setattr(Store, "submission", lambda store, key: None)


def a_new_shadow_does_not_look_for_events_in_the_log(patch):
    patch.setattr(LogFile, "_drop_written", lambda file, entries, size: None)


def a_result_is_not_repeated_after_a_break(patch):
    def greet(original, runs, schedd):
        results = {run: run.ended for run in runs.by_id.values()}
        for run in results:
            run.ended = None
        original(runs, schedd)
        for run, ended in results.items():
            run.ended = ended

    _wrap(patch, Runs, "greet", greet)


def a_lease_counts_from_the_answer(patch):
    def on_message(original, core, peer, message, now):
        if isinstance(message, LeasesRenewed):
            message = attrs.evolve(message, sent_at=now.steady)
        original(core, peer, message, now)

    _wrap(patch, StarterCore, "_on_message", on_message)


def a_new_startd_does_not_adopt_the_runs(patch):
    patch.setattr(Runs, "_adopt", lambda runs, start, ticket, marks: None)


def the_outcomes_of_nodes_are_not_kept(patch):
    patch.setattr(Store, "outcomes", lambda store, parent: [])
