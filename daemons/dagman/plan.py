"""The DAG and settings of a run. They are copied at its first start, so later edits cannot change it."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

import attrs

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.config import Config
from pybatchd.common.dag import Dag, check_dag
from pybatchd.common.dag.file_cache import FileCache, replace_file
from pybatchd.common.dag.launch import DagOptions, manager_environment, prepare
from pybatchd.common.dag.problems import as_one_error
from pybatchd.common.dag.rerun import mark_for_rerun, start_sub_dags_afresh
from pybatchd.common.dag.rescue import apply_rescue, finished_path, next_rescue, retire_rescues
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.platform.user_files import sync_path
from pybatchd.common.pool.home import Home


class DamagedPlanError(UserError):
    pass


@attrs.define
class DagPlan:
    dag: Dag
    settings: DagSettings
    rescued_from: str | None
    # This path is chosen once, so that a run writes one rescue file however often its manager starts.
    rescue_to: str
    is_resumed: bool
    warnings: list[Notice] = attrs.Factory(list)


def load_plan(home: Home, job: ClassAd, options: DagOptions, config: Config) -> DagPlan:
    """Return the saved plan, or make and save one.

    It lies in the job's spool folder, and goes with the job.
    """
    path = home.spool_of(job.string("User"), f"{job.integer('ClusterId')}.0") / "dag.json"
    try:
        if resumed := _resume(path, job, options):
            return resumed
    except FileNotFoundError:
        pass
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        problem = f"{path}, the copy of the DAG as it was submitted, is damaged ({error})."
        remedy = (
            "If the DAG's files are as they were, delete the copy and release the job. Else remove the job."
        )
        raise DamagedPlanError(problem, remedy) from None
    files = FileCache()
    plan = _begin(options, config, manager_environment(job), files)
    kept = {
        "job": job.string("GlobalJobId"),
        "texts": files.by_path,
        "settings": plan.settings._asdict(),
        "rescued_from": plan.rescued_from,
        "rescue_to": plan.rescue_to,
    }
    path.parent.mkdir(exist_ok=True)
    replace_file(str(path), json.dumps(kept), is_durable=True)
    sync_path(str(path.parent.parent))
    # That file describes an earlier run, which this one replaces.
    with contextlib.suppress(OSError):
        os.remove(finished_path(plan.dag.rescue_stem))
    return plan


def _resume(path: Path, job: ClassAd, options: DagOptions) -> DagPlan | None:
    kept = json.loads(path.read_bytes())
    if kept["job"] != job.string("GlobalJobId"):
        return None
    files = FileCache(kept["texts"])
    # A run goes on even if a newer version of pybatchd would refuse to begin it.
    report = check_dag(
        options.dag, files=files, more_paths=options.more_dags, in_own_folders=options.in_own_folders
    )
    if faults := report.faults():
        raise as_one_error(faults)
    dag = report.dag
    if kept["rescued_from"]:
        apply_rescue(dag, kept["rescued_from"], files)
    mark_for_rerun(dag, options.rerun)
    return DagPlan(dag, DagSettings(**kept["settings"]), kept["rescued_from"], kept["rescue_to"], True)


def _begin(options: DagOptions, config: Config, environment: dict[str, str], files: FileCache) -> DagPlan:
    launch = prepare(options, ".", config, environment, files)
    dag, warnings = launch.dag, launch.warnings
    if launch.rescue:
        warnings += apply_rescue(dag, launch.rescue, files)
    start_sub_dags_afresh(mark_for_rerun(dag, options.rerun))
    if options.force or options.rescue_from:
        retire_rescues(dag.rescue_stem, after=options.rescue_from)
    if os.path.isfile(options.nodes_log):
        os.truncate(options.nodes_log, 0)
    rescue_to = next_rescue(dag.rescue_stem, launch.settings.max_rescue_number)
    return DagPlan(dag, launch.settings, launch.rescue, rescue_to, False, warnings)
