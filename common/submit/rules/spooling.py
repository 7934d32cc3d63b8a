"""What differs for a job whose files travel through the spool of its schedd."""

from __future__ import annotations

from pybatchd.common.classad import Expr
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.rules.files import should_transfer
from pybatchd.common.submit.rules.program import universe_name

_KEPT_SECONDS = 10 * 86400
# pytransfer_data sets StageOutFinish.
_UNTIL_FETCHED = Expr(
    f"JobStatus == 4 && StageOutFinish =?= undefined && time() - CompletionDate < {_KEPT_SECONDS}"
)
_FILE_KEYWORDS = (
    *("initialdir", "executable", "input", "output", "error", "log"),
    *("transfer_input_files", "transfer_output_files", "optional_output_files", "transfer_output_remaps"),
    *("transfer_common_input", "transfer_plugins", "output_destination"),
)
_DO_NOT_SPOOL = "or submit on the schedd's host without -spool."


def attributes(job: JobBuilder) -> Attributes:
    if not job.context.spool:
        return {}
    if universe_name(job) not in ("vanilla", "parallel"):
        problem = "Only vanilla and parallel jobs can be spooled."
        raise job.error("universe", problem, f"Remove the line, {_DO_NOT_SPOOL}")
    if job.read("should_transfer_files", should_transfer) == "NO":
        problem = "A spooled job's files are always transferred."
        raise job.error("should_transfer_files", problem, f"Write YES, {_DO_NOT_SPOOL}")
    for keyword in _FILE_KEYWORDS:
        if "$$(" in job.text(keyword):
            problem = "A spooled job's files are named before it is matched, so $$() has no value."
            raise job.error(keyword, problem, f"Write the name itself, {_DO_NOT_SPOOL}")
    return {"IsSpooled": True, "LeaveJobInQueue": _UNTIL_FETCHED}
