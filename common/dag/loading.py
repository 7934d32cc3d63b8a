"""Loads a DAG file: gives a `Dag`, or everything that is wrong with the file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pybatchd.common.base.errors import Location, Notice, UserError, in_reading_order
from pybatchd.common.base.gc_pause import gc_paused
from pybatchd.common.base.paths import folder_of, resolve
from pybatchd.common.dag.building import Builder
from pybatchd.common.dag.file_cache import FileCache
from pybatchd.common.dag.graph import find_cycle
from pybatchd.common.dag.model import Dag
from pybatchd.common.dag.problems import LimitReachedError, Problems, as_one_error
from pybatchd.common.dag.sources import SourceReader

_MAX_CYCLE_NAMES_SHOWN = 200


class DagReport(NamedTuple):
    """What `check_dag` found."""

    # The DAG without the lines that have errors.
    dag: Dag
    errors: list[Notice]
    # The names along one cycle, the first again at the end; empty if there is none.
    cycle: list[str]
    # Lines that HTCondor accepts, but that we refuse to run.
    refusals: list[Notice]
    warnings: list[Notice]

    def faults(self) -> list[Notice]:
        """Return why the DAG is invalid: the errors, then the cycle."""
        if not self.cycle:
            return self.errors
        names, half = self.cycle, _MAX_CYCLE_NAMES_SHOWN // 2
        if len(names) > _MAX_CYCLE_NAMES_SHOWN:
            names = [*names[:half], f"({len(names) - 2 * half:,} more)", *names[-half:]]
        problem = f"The nodes wait for each other in a cycle: {' -> '.join(names)}"
        return [*self.errors, Notice(problem, "Remove one of these dependencies.", Location(self.dag.path))]


# The garbage collector would take a third of the time to load a large DAG.
@gc_paused()
def check_dag(
    path: str,
    folder: str = ".",
    allow_plus: bool = False,
    files: FileCache | None = None,
    *,
    more_paths: Sequence[str] = (),
    in_own_folders: bool = False,
) -> DagReport:
    """Read a DAG as if `folder` were the working folder; `path` too is relative to that.

    Submit files, scripts and sub-DAGs are not looked at. `allow_plus` admits "+" in node names.
    `more_paths` are DAG files to run beside it. With `in_own_folders`, each file's paths are relative to it.
    """
    folder = resolve(folder, ".")
    dag = Dag(resolve(folder, path), more_paths=[resolve(folder, p) for p in more_paths])
    problems, files = Problems(), files or FileCache()
    try:
        reader = SourceReader(problems, allow_plus, files)
        places = [(p, folder_of(p) if in_own_folders else folder) for p in (dag.path, *dag.more_paths)]
        Builder(dag, problems, files).build([(reader.read(*place), place[1]) for place in places])
    except UserError as error:
        problems.errors.append(Notice(error.problem, error.remedy, error.where or Location(dag.path)))
    except LimitReachedError:
        dag = Dag(dag.path)
    return DagReport(
        dag,
        in_reading_order(problems.errors),
        [dag.nodes[index].name for index in find_cycle(dag)],
        in_reading_order(problems.refusals),
        in_reading_order(problems.warnings),
    )


def load_dag(
    path: str,
    folder: str = ".",
    files: FileCache | None = None,
    more_paths: Sequence[str] = (),
    in_own_folders: bool = False,
) -> tuple[Dag, list[Notice]]:
    """Return a DAG that can run, and warnings to show. Raise one UserError that lists every fault."""
    report = check_dag(path, folder, files=files, more_paths=more_paths, in_own_folders=in_own_folders)
    if faults := report.faults() + report.refusals:
        raise as_one_error(faults)
    return report.dag, report.warnings
