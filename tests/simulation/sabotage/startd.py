"""Faults to plant in the startd, which the simulation must catch."""

from pybatchd.daemons.startd.runs.bundle_tracking import BundleTracker
from pybatchd.daemons.startd.runs.leases import Leases
from pybatchd.daemons.startd.slots.policy_evaluation import PolicyEvaluator
from simulation import faults, stage
from simulation.sabotage.registry import breaks, wrap


@breaks("no crash", faults.reconfigure)
def an_undefined_want_suspend_is_fatal(patch):
    def decide(original, policy, name, *rest):
        decision = original(policy, name, *rest)
        assert not (name == "WANT_SUSPEND" and decision.fault), "Can't evaluate WANT_SUSPEND"
        return decision

    wrap(patch, PolicyEvaluator, "_decide", decide)


@breaks("progress", faults.break_connection)
def a_result_is_not_repeated_after_a_break(patch):
    def repeat_reports(original, tracker, schedd):
        results = {bundle: bundle.results for bundle in tracker.by_id.values()}
        for bundle in results:
            bundle.results = []
        original(tracker, schedd)
        for bundle, kept in results.items():
            bundle.results = kept

    wrap(patch, BundleTracker, "repeat_reports", repeat_reports)


@breaks("runs once", faults.restart)
def a_new_startd_does_not_adopt_the_runs(patch):
    patch.setattr(BundleTracker, "_adopt", lambda *_: None)


@breaks("one lease", script=stage.late_answer_then_silence)
def a_lease_is_counted_from_the_answer(patch):
    def extend(original, leases, schedd, answer):
        original(leases, schedd, answer.replace(sent_at=leases._context.now.steady))

    wrap(patch, Leases, "extend", extend)
