"""The commands that apply to the whole DAG: CONFIG, ENV, SET_JOB_ATTR and the report files."""

from __future__ import annotations

from pybatchd.common.base.errors import Location
from pybatchd.common.base.paths import resolve
from pybatchd.common.dag.file_cache import FileCache
from pybatchd.common.dag.model import Dag, DotFile, StatusFile
from pybatchd.common.dag.problems import Problems
from pybatchd.common.dag.statements import ConfigFile, Environment, JobAttribute, JobstateLog, SetOnDag


class DagWideCommands:
    def __init__(self, dag: Dag, problems: Problems, files: FileCache) -> None:
        self._files = files
        self._dag = dag
        self._problems = problems
        self._first_use: dict[str, Location] = {}
        self._set_by_splices: set[str] = set()

    def claim(self, keyword: str, where: Location) -> bool:
        """Note a use of a command that a DAG may have only once. Return whether it is the first."""
        is_first = keyword not in self._first_use
        self._first_use.setdefault(keyword, where)
        return is_first

    def apply(self, line: SetOnDag, folder: str, in_splice: bool) -> None:
        dag, value = self._dag, line.value
        if isinstance(value, ConfigFile) and not self._files.exists(path := resolve(folder, value.path)):
            self._problems.error(line.where, f'The config file "{path}" does not exist.', "Check its name.")
        if in_splice and isinstance(value, Environment):
            self._add_environment(value, line.where, may_replace=False)
        elif in_splice:
            self._problems.warn(
                line.where, f"{line.keyword} has no effect in a splice.", "Use it in the main DAG."
            )
        elif isinstance(value, ConfigFile):
            self._set_config_file(resolve(folder, value.path), line.where)
        elif isinstance(value, Environment):
            self._add_environment(value, line.where, may_replace=True)
        elif isinstance(value, JobAttribute):
            dag.job_attributes[value.name] = value.text
        elif not self.claim(line.keyword, line.where):
            first = self._first_use[line.keyword]
            self._problems.warn(line.where, f"This {line.keyword} is ignored, since there is one at {first}.")
        else:
            self._set_output(value, folder)

    def _add_environment(self, value: Environment, where: Location, may_replace: bool) -> None:
        """All nodes share one environment, so a splice must agree with the other files on each value."""
        for name, text in value.given.items():
            is_changed = self._dag.environment.get(name, text) != text
            if is_changed and (not may_replace or name in self._set_by_splices):
                problem = f"Another file of this DAG gives {name} another value."
                self._problems.refuse(
                    where, problem, "Use SUBDAG EXTERNAL for a part with its own variables."
                )
            self._dag.environment[name] = text
        if not may_replace:
            self._set_by_splices.update(value.given)
        self._dag.inherited_variables.extend(value.inherited)

    def _set_config_file(self, path: str, where: Location) -> None:
        if self.claim("CONFIG", where):
            self._dag.config_file = path
            return
        # An included file may name the same one again.
        first = self._first_use["CONFIG"]
        if path != self._dag.config_file or (first.path == where.path and first != where):
            self._problems.error(where, f"There is already a CONFIG line, at {first}.", "Keep only one.")

    def _set_output(self, value: JobstateLog | StatusFile | DotFile, folder: str) -> None:
        path = resolve(folder, value.path)
        if isinstance(value, StatusFile):
            self._dag.status_file = value._replace(path=path)
        elif isinstance(value, DotFile):
            self._dag.dot_file = value._replace(
                path=path, header=value.header and resolve(folder, value.header)
            )
        else:
            self._dag.jobstate_log = path
