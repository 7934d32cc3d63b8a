"""`pymaster doctor` on policies: expressions in the configuration that read what no ad defines."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.commands.master.doctor.results import Grade, Result, result_of
from pybatchd.common.base.errors import Location, Notice
from pybatchd.common.base.spelling import nearest
from pybatchd.common.classad import ParseError
from pybatchd.common.classad.functions import is_function
from pybatchd.common.classad.parser import tree_of
from pybatchd.common.classad.tree import SCOPE_NAMES, Call, Name, Record, Select, scope_of, walk
from pybatchd.common.config import declarations, values
from pybatchd.common.pool.control.config_snapshot import Snapshot
from pybatchd.common.submit.attribute_names import KNOWN_ATTRIBUTES

_SUBJECT = "policies"


def check(snapshot: Snapshot, live_names: set[str]) -> list[Result]:
    """Check the policy expressions.

    `live_names` are the attributes of the pool's ads and of some of its jobs.
    """
    settings = dict.fromkeys(
        (name.rpartition(".")[2], text, Location(path, line))
        for of_daemon in snapshot.settings.values()
        for name, text, path, line in of_daemon
    )
    lists = (text for name, text, _ in settings if name.upper().endswith(("_ATTRS", "_EXPRS")))
    listed = {word.lstrip("+") for text in lists for word in values.words(text)}
    resources = {
        name[len("MACHINE_RESOURCE_") :]
        for name, *_ in settings
        if name.upper().startswith("MACHINE_RESOURCE_")
    }
    of_resources = {prefix + name for name in resources for prefix in ("", "Request", "Total", "Assigned")}
    known = {name.lower(): name for name in (*of_resources, *listed, *live_names, *KNOWN_ATTRIBUTES)}
    results = [
        result_of(grade, _SUBJECT, notice._replace(where=where))
        for name, text, where in settings
        if (setting := declarations.find(name)) and setting.kind == "expression"
        for grade, notice in dict.fromkeys(_faults(name, text, known))
    ]
    return results or [Result(Grade.OK, _SUBJECT, "every attribute that they read is defined by some ad")]


def _faults(setting: str, text: str, known: dict[str, str]) -> Iterator[tuple[Grade, Notice]]:
    try:
        nodes = list(walk(tree_of(text)))
    except ParseError:
        # It is empty, since loading refuses bad syntax.
        return
    own = {name.lower() for node in nodes if isinstance(node, Record) for name, _ in node.fields}
    for node in reversed(nodes):
        if isinstance(node, Call) and not is_function(node.name):
            problem = f"{setting} calls {node.name}(), which is no function, and so gives ERROR."
            yield Grade.FAILED, Notice(problem, "Check the spelling.")
        is_attribute = isinstance(node, Name) or (isinstance(node, Select) and scope_of(node) in SCOPE_NAMES)
        if isinstance(node, Name | Select) and is_attribute:
            key = node.name.lower()
            if key not in known and key not in own and key not in SCOPE_NAMES:
                yield _undefined(setting, node.name, known)


def _undefined(setting: str, name: str, known: dict[str, str]) -> tuple[Grade, Notice]:
    problem = f"{setting} reads {name}, which no ad defines, so it is UNDEFINED."
    if guess := nearest(name, known.values()):
        return Grade.FAILED, Notice(problem, f"Did you mean {guess}?")
    remedy = f"For a macro write $({name}). A slot gets it through STARTD_ATTRS, a job with +{name}."
    return Grade.WARNING, Notice(problem, remedy)
