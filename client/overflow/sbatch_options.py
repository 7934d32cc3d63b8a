"""The few sbatch options that a borrowing must understand. Slurm checks all others."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.common.base.errors import UserError

_ONE_JOB = "Each worker is one job on one node. --max-workers says how many there are."
_NOT_NEEDED = "Leave it out."
# For each refused option's long name, its letter and the remedy.
_REFUSED = {
    "time": ("t", "Give --time-limit before the --."),
    "job-name": ("J", "Workers are found again by the names that pyoverflow gives them."),
    "array": ("a", _ONE_JOB),
    "clusters": ("M", "Use --via to reach a login node of that cluster."),
    "cluster": ("", "Use --via to reach a login node of that cluster."),
    "requeue": ("", "A worker's token works once. A new worker takes the place of a lost one."),
    "wrap": ("", "Use --start-hook to run commands before the worker."),
    "wait": ("W", _NOT_NEEDED),
    "test-only": ("", _NOT_NEEDED),
}


def refuse_conflicts(options: Sequence[str]) -> None:
    for name, (letter, remedy) in _REFUSED.items():
        if _values(options, name, letter):
            raise UserError(f"sbatch's --{name} cannot be used for workers.", remedy)
    if set(_values(options, "nodes", "N")) - {"1", "1-1"}:
        raise UserError("sbatch's --nodes can only be 1 for workers.", _ONE_JOB)
    if ":" in options:
        raise UserError("a worker cannot be a heterogeneous job.", _ONE_JOB)


def excluded_nodes(options: Sequence[str]) -> list[str]:
    return _values(options, "exclude", "x")[-1:]


def may_bend_time_limit(options: Sequence[str]) -> bool:
    """Whether a job could start although it asks for more time than its partition allows."""
    return any(_values(options, *each) for each in (("time-min", ""), ("qos", "q"), ("reservation", "")))


def _values(options: Sequence[str], name: str, letter: str) -> list[str]:
    """Return the value of each use of the option, which is attached to it or else is the next word."""
    values = []
    for word, following in zip(options, [*options[1:], ""], strict=False):
        if word.partition("=")[0] == f"--{name}":
            values.append(word.partition("=")[2] or following)
        elif letter and word.startswith(f"-{letter}"):
            values.append(word[2:] or following)
    return values
