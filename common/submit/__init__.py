"""HTCondor's submit language.

    submit_file = read_submit(text, "job.sub", Context(cwd, os.environ, owner, time.time()))
    clusters = submit_file.clusters(next_cluster_id)
    submit_file.warnings        # Complete once `clusters` has run.

Every mistake is a UserError with its file and line, raised before any cluster is returned.
"""

from pybatchd.common.submit.context import CHECKED_JOBS, MAX_JOBS, Cluster, Context, submit_context
from pybatchd.common.submit.submit_file import SubmitFile, read_submit

__all__ = ["CHECKED_JOBS", "MAX_JOBS", "Cluster", "Context", "SubmitFile", "read_submit", "submit_context"]
