"""`validate` finds a change that has bypassed the transaction, and an index that has gone wrong."""

import pytest

from pybatchd.common.job.ids import JobId
from pybatchd.common.job.run_state import RunState
from support.schedd import ModelSchedd

FAULTS = {
    "differs from its stored row": lambda core, running, idle: idle.ad.update({"Note": "unsaved"}),
    "job 1.0 differs": lambda core, running, idle: setattr(running.run, "state", RunState.RUNNING),
    "would stay idle for ever": lambda core, running, idle: core._idle.discard(idle),
    "the index of runs is wrong": lambda core, running, idle: core._executors.jobs_by_run.clear(),
    "jobs of a user are miscounted": lambda core, running, idle: core._table.jobs_by_user.clear(),
    "by owner, submitter or cluster": lambda core, running, idle: core._table.counts.by_submitter.clear(),
    "changed after the indexes": lambda core, running, idle: core._transaction.edit(idle),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_validate_names_each_kind_of_inconsistency(tmp_path, complaint):
    schedd = ModelSchedd(tmp_path)
    schedd.submit(2)
    schedd.start_one()
    core = schedd.schedd._core

    FAULTS[complaint](core, core._table.find(JobId(1, 0)), core._table.find(JobId(1, 1)))

    with pytest.raises(AssertionError, match=complaint):
        schedd.schedd.validate()
