"""The command line that resumes a DAG, worked out from its manager's ad."""

from __future__ import annotations

import shlex

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.arguments import job_arguments

# The flags of pysubmit_dag that set a limit, and their settings.
LIMIT_SETTINGS = {
    "maxjobs": "DAGMAN_MAX_JOBS_SUBMITTED",
    "maxidle": "DAGMAN_MAX_JOBS_IDLE",
    "maxpre": "DAGMAN_MAX_PRE_SCRIPTS",
    "maxpost": "DAGMAN_MAX_POST_SCRIPTS",
    "maxhold": "DAGMAN_MAX_HOLD_SCRIPTS",
}
# How the manager's arguments begin, and the words of pysubmit_dag that go before the rest of each.
_FLAGS = {
    "--dag=": [],
    "--also=": [],
    "--in-own-folders": ["-usedagdir"],
    "--config=": ["-config"],
    "--outfile-dir=": ["-outfile_dir"],
    "--set=DAGMAN_DEFAULT_PRIORITY=": ["-priority"],
    **{f"--set={setting}=": [f"-{flag}"] for flag, setting in LIMIT_SETTINGS.items()},
}


def resume_command(manager: ClassAd) -> str:
    """Return the command, with the files and the limits that this run had."""
    try:
        arguments = job_arguments(manager)
    except UserError:
        arguments = []
    if not any(each.startswith("--dag=") for each in arguments):
        # Another program wrote the manager's submit file.
        return shlex.join(["pysubmit", manager.string("JobSubmitFile") or "FILE"])
    words = ["pysubmit_dag"]
    for start, flag in _FLAGS.items():
        for argument in arguments:
            if argument.startswith(start):
                words += filter(None, [*flag, argument.removeprefix(start)])
    if (cap := manager.integer("JobMaxRunning", -1)) >= 0:
        words += ["-max-running", str(cap)]
    return shlex.join(words)
