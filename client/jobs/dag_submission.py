"""Checks a DAG, writes its files and queues its manager, for pysubmit_dag and the Python API."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import time
from collections.abc import Mapping, Sequence

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.classad import quote
from pybatchd.common.config import load_config
from pybatchd.common.dag.file_cache import read_plain_file, replace_file
from pybatchd.common.dag.launch import DagOptions, describe_manager, prepare
from pybatchd.common.dag.rerun import mark_for_rerun
from pybatchd.common.dag.rescue import apply_rescue, retire_rescues
from pybatchd.common.job.environment import job_environment
from pybatchd.common.pool.home import NoPoolError
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.common.submit import read_submit, submit_context
from pybatchd.jobs.dag_preflight import check_nodes
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.jobs.submit_request import submit
from pybatchd.rpc.connect import Target


class DagSubmission:
    """A DAG that is ready to be submitted. The constructor checks everything and changes nothing."""

    def __init__(
        self,
        target: Target,
        options: DagOptions,
        *,
        needs_pool: bool = True,
        batch_name: str | None = None,
        getenv: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        appended: Sequence[str] = (),
    ) -> None:
        if target.is_remote_user or target.name:
            raise UserError("a DAG needs its files on the schedd's host.", "Submit it on that host.")
        self._target = target
        config = load_config(target.home.path, "DAGMAN")
        if options.rerun and needs_pool:
            # A first run that is still going has left no rescue file, and `prepare` would say only that.
            self._refuse_second_run(options.dag)
        self.launch = launch = prepare(options, ".", config, os.environ)
        with contextlib.suppress(*[] if needs_pool else [NoPoolError]):
            self._refuse_second_run(options.dag)
        self._text = describe_manager(
            launch,
            str(target.home.path),
            batch_name=batch_name,
            getenv=getenv,
            environment=environment,
            appended=[*self._link_to_last_run(), *appended],
        )
        context = submit_context(config, os.getcwd(), dict(os.environ), time.time())
        self._manager = manager = read_submit(self._text, options.submit_file, context)
        clusters = manager.clusters(itertools.count(1).__next__)
        if manager.jobs != 1:
            problem = f"the added lines make {manager.jobs} managers."
            raise UserError(problem, "Leave out their queue statement.")
        self.warnings = launch.warnings + manager.warnings
        if launch.rescue:
            self.warnings += apply_rescue(launch.dag, launch.rescue)
        self.rerun_nodes = mark_for_rerun(launch.dag, options.rerun)
        if clusters[0].ad.get("JobNotification") and not (config.text("MAIL") or config.text("NOTIFY_HOOK")):
            problem = "No notification will be sent, since the pool has neither MAIL nor NOTIFY_HOOK."
            self.warnings.append(Notice(problem, "Set one, or follow the DAG with pywait."))
        context = context._replace(environment=job_environment(clusters[0].ad))
        self.warnings += check_nodes(launch.dag, launch.settings, context)

    def write_files(self) -> None:
        options = self.launch.options
        if options.force:
            retire_rescues(self.launch.dag.rescue_stem)
            for path in (options.out_file, options.manager_log, options.stdout_file, options.stderr_file):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)
        with contextlib.suppress(FileNotFoundError):
            os.remove(options.halt_file)
        if options.outfile_dir:
            os.makedirs(options.outfile_dir, exist_ok=True)
        replace_file(options.submit_file, self._text)
        # A pywait that starts right after the submit must find these files.
        for path in (options.out_file, options.manager_log):
            if not os.path.lexists(path):
                open(path, "ab").close()

    def submit(self) -> int:
        """Queue the manager, and return its cluster."""
        (queued,) = submit(self._target, self._manager.clusters)
        return queued.id

    def _refuse_second_run(self, dag: str) -> None:
        """Refuse a DAG that is running. The schedd would too, but only after its files were replaced."""
        selection = Selection(constraint=f"ExclusiveKey =?= {quote(os.path.realpath(dag))}")
        with ScheddClient(self._target) as client:
            for ad in client.ads(selection, ["ClusterId"]):
                cluster = ad.integer("ClusterId")
                raise UserError(
                    f"{dag} is already running, as job {cluster}.0.",
                    f"Wait for it, or remove it with `pyrm {cluster}`.",
                )

    def _link_to_last_run(self) -> list[str]:
        """Return the lines that put a resumed run in the batch of the run before it."""
        if not self.launch.rescue:
            return []
        with contextlib.suppress(
            UserError, ValueError, LookupError, TypeError, OverflowError, RecursionError
        ):
            metrics = json.loads(read_plain_file(self.launch.options.metrics_file, "metrics file"))
            last = f"{int(metrics['dagman_id'])}.0"
            with ScheddClient(self._target) as client:
                # The file may come from another pool, where that id meant another job.
                for ad in client.find(
                    [last], ["ClusterId", "ProcId", "ExclusiveKey", "RerunOfCluster", "DAGManJobId"]
                ).values():
                    if ad.string("ExclusiveKey") == self.launch.exclusive_key and "DAGManJobId" not in ad:
                        first = ad.integer("RerunOfCluster") or ad.integer("ClusterId")
                        return [f"My.RerunOfCluster = {first}", "My.RerunOfProc = 0"]
        return []
