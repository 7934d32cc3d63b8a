"""Script macros: arguments such as `$JOB`, which the manager replaces with facts about the node."""

from __future__ import annotations

from collections.abc import Mapping

from pybatchd.common.dag.model import Script

FOR_ANY_SCRIPT = frozenset(
    {
        "$NODE",  # The node's name.
        "$JOB",  # The same.
        "$RETRY",  # 0 on the first attempt.
        "$MAX_RETRIES",
        "$DAGID",  # The manager's cluster.
        "$DAG_STATUS",  # 0 fine, 1 error, 2 a node failed, 3 ABORT-DAG-ON, 4 removed.
        "$NODE_COUNT",
        "$DONE_COUNT",
        "$FAILED_COUNT",
        "$FUTILE_COUNT",  # Nodes that an ancestor's failure keeps from running.
        "$QUEUED_COUNT",
    }
)
AFTER_THE_JOB = frozenset(
    {
        "$JOBID",  # CLUSTER.PROC of the node's last job.
        "$CLUSTERID",
        "$JOB_COUNT",
        "$JOB_ABORT_COUNT",
        "$SUCCESS",  # True or False.
        "$RETURN",  # Exit code, or minus the signal; -1001 not submitted, -1002 removed, -1004 PRE failed.
        "$PRE_SCRIPT_RETURN",  # -1 without a PRE script.
        "$EXIT_CODES",
        "$EXIT_CODE_COUNTS",
        "$EXIT_CODE_LIST",
    }
)


def expand_arguments(script: Script, values: Mapping[str, str]) -> list[str]:
    """Replace each argument that is a key of `values`, in any letter case."""
    return [values.get(argument.upper(), argument) for argument in script.arguments]
