"""Faults to plant in the dagman, which the simulation must catch."""

from pybatchd.common.job.codes import JobStatus
from pybatchd.daemons.dagman.steps import StepRecord
from simulation import faults
from simulation.sabotage.registry import breaks, wrap


@breaks("no crash", faults.kill)
def the_manager_needs_a_submit_before_a_termination(patch):
    def apply(original, record, report):
        assert report.proc in record.jobs or report.status is not JobStatus.COMPLETED, "BAD EVENT"
        original(record, report)

    wrap(patch, StepRecord, "apply", apply)
