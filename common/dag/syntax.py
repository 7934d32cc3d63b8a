"""Each command's syntax: from a file's text to statements."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import partial

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.splitting import split_environment
from pybatchd.common.dag import script_macros
from pybatchd.common.dag.model import (
    Abort,
    Capture,
    Deferral,
    DotFile,
    NodeKind,
    Retry,
    Script,
    StatusFile,
    Variable,
)
from pybatchd.common.dag.problems import Problems, did_you_mean, quoted
from pybatchd.common.dag.statements import (
    ALL_NODES,
    ConfigFile,
    Connect,
    DeclareDescription,
    DeclareNode,
    Environment,
    Insert,
    JobAttribute,
    JobstateLog,
    LimitCategory,
    Link,
    NodeField,
    Pin,
    SetOnDag,
    SetOnNode,
    Statement,
)
from pybatchd.common.dag.words import Lines, Words
from pybatchd.common.job.environment import split_delimited_environment

_RESERVED_NAMES = ("PARENT", "CHILD", ALL_NODES)
_SCRIPT_FIELDS: dict[str, NodeField] = {"PRE": "pre", "POST": "post", "HOLD": "hold"}


def parse_statements(text: str, path: str, problems: Problems, allow_plus: bool = False) -> list[Statement]:
    """Return the statements of the valid lines. Each invalid line adds one error to `problems`."""
    statements = []
    lines = Lines(text, path)
    for line, where in lines:
        words = Words(line, where, lines, problems)
        keyword = usage = ""
        try:
            first = words.next()
            keyword = first.upper().replace("_", "-")
            if keyword not in _COMMANDS:
                raise UserError(f"{quoted(first)} is not a DAG command.", _command_hint(first))
            parse, usage = _COMMANDS[keyword]
            statement = parse(words)
            words.end()
            if isinstance(statement, DeclareNode) and "+" in statement.name and not allow_plus:
                raise UserError(f'The name {quoted(statement.name)} has a "+".', "That is kept for splices.")
        except UserError as error:
            problems.error(where, error.problem, error.remedy or (usage and f"Write: {usage}"))
            continue
        if statement:
            statements.append(statement)
    return statements


def _command_hint(word: str) -> str:
    keywords = [usage.split()[0] for _, usage in _COMMANDS.values()]
    return did_you_mean(word, keywords) or "A line starts with a command such as JOB or PARENT, or with #."


def _node(kind: NodeKind, words: Words) -> DeclareNode:
    if kind is NodeKind.SUBDAG and not words.take("EXTERNAL"):
        raise UserError("SUBDAG must be followed by EXTERNAL.")
    name = words.need("node's name")
    if name.upper() in _RESERVED_NAMES:
        raise UserError(f"{quoted(name)} is a reserved word.", "Give the node another name.")
    if name.endswith("\\"):
        raise UserError("A node's name cannot end in a backslash.", "Give the node another name.")
    file = words.path("DAG file" if kind is NodeKind.SUBDAG else "submit file")
    description = None if kind is NodeKind.SUBDAG else words.description(file)
    directory, flags = "", set()
    while word := words.next():
        if word.upper() == "DIR":
            directory = words.path("folder after DIR")
        elif word.upper() in ("NOOP", "DONE"):
            flags.add(word.upper())
        else:
            raise words.unexpected(word)
    file = "" if description else sys.intern(file)
    return DeclareNode(
        words.where, kind, name, file, description, directory, "NOOP" in flags, "DONE" in flags
    )


def _submit_description(words: Words) -> DeclareDescription:
    name = words.need("description's name")
    description = words.description(words.next())
    if description is None:
        raise UserError("The description is missing.")
    if (ignored := words.rest()) and not ignored.startswith("#"):
        words.refuse(f"{quoted(ignored)} cannot follow the description.", "Put options on the JOB lines.")
    return DeclareDescription(words.where, name, description)


def _splice(words: Words) -> Insert:
    name, file = words.need("splice's name"), words.path("DAG file")
    return Insert(words.where, file, name, words.path("folder after DIR") if words.take("DIR") else "")


def _include(words: Words) -> Insert:
    return Insert(words.where, words.path("file"))


def _parent(words: Words) -> Link:
    names = words.remaining()
    split = next((place for place, name in enumerate(names) if name.upper() == "CHILD"), None)
    if split is None:
        raise UserError("The word CHILD is missing.")
    children = tuple(name for name in names[split + 1 :] if name.upper() != "CHILD")
    if split == 0 or names[-1].upper() == "CHILD":
        raise UserError(f"No {'child' if split else 'parent'} is named.")
    return Link(words.where, tuple(names[:split]), children)


def _script(words: Words) -> SetOnNode:
    defer = capture = None
    while (word := words.need("kind of script").upper()) not in _SCRIPT_FIELDS:
        if word == "DEFER":
            status = words.integer("status after DEFER")
            defer = Deferral(status, words.as_seconds(words.need("time to defer"), "time to defer"))
        elif word == "DEBUG":
            file, stream = words.path("file after DEBUG"), words.need("stream to capture").upper()
            if stream not in ("STDOUT", "STDERR", "ALL"):
                raise UserError(f"{quoted(stream)} is not STDOUT, STDERR or ALL.")
            capture = Capture(file, stdout=stream != "STDERR", stderr=stream != "STDOUT")
        else:
            raise UserError(f"{quoted(word)} is not PRE, POST or HOLD.")
    node = words.need("node's name")
    command = [sys.intern(part) for part in words.command()]
    if not (command and command[0]):
        raise UserError("The script's executable is missing.")
    _check_macros(words, word, command[1:])
    script = Script(command[0], tuple(command[1:]), defer, capture, words.where)
    return SetOnNode(words.where, "SCRIPT", node, _SCRIPT_FIELDS[word], script)


def _check_macros(words: Words, kind: str, arguments: list[str]) -> None:
    for argument in arguments:
        if not argument.startswith("$") or argument.upper() in script_macros.FOR_ANY_SCRIPT:
            continue
        if argument.upper() not in script_macros.AFTER_THE_JOB:
            hint = did_you_mean(argument, script_macros.FOR_ANY_SCRIPT | script_macros.AFTER_THE_JOB)
            if hint:
                words.refuse(f"{quoted(argument)} is not a script macro.", hint)
            else:
                words.warn(f"{quoted(argument)} is not a script macro, and is passed as it is.")
        elif kind == "PRE":
            words.warn(f"{argument} has no value in a PRE script, and is passed as it is.")


def _retry(words: Words) -> SetOnNode:
    node, times = words.need("node's name"), words.integer("number of retries", least=0)
    unless_exit = words.integer("exit code") if words.take("UNLESS-EXIT") else None
    return SetOnNode(words.where, "RETRY", node, "retry", Retry(times, unless_exit))


def _abort(words: Words) -> SetOnNode:
    node, status = words.need("node's name"), words.integer("exit code to abort on")
    exit_code = words.integer("value after RETURN", 0, 255) if words.take("RETURN") else None
    return SetOnNode(words.where, "ABORT-DAG-ON", node, "abort", Abort(status, exit_code))


def _vars(words: Words) -> SetOnNode:
    node = words.need("node's name")
    append = True if words.take("APPEND") else False if words.take("PREPEND") else None
    variables = []
    for name, value in words.pairs():
        if name in ("+", "My."):
            raise UserError(f"{quoted(name)} needs an attribute's name after it.")
        if name.lower().startswith("queue"):
            raise UserError(f'{quoted(name)} starts with "queue".', "Give the variable another name.")
        variables.append(Variable(sys.intern("My." + name[1:] if name[0] == "+" else name), value, append))
    if not variables:
        raise UserError("No variable is given.")
    return SetOnNode(words.where, "VARS", node, "variables", tuple(variables))


def _priority(words: Words) -> SetOnNode:
    return SetOnNode(
        words.where, "PRIORITY", words.need("node's name"), "priority", words.integer("priority")
    )


def _pre_skip(words: Words) -> SetOnNode:
    node, code = words.need("node's name"), words.integer("exit code")
    remedy = "Use an exit code from 1 to 255."
    if code == 0:
        words.warn("With PRE_SKIP 0, every successful PRE script skips its node.", remedy)
    elif not 0 < code < 256:
        words.refuse(f"No script can exit with {code}.", remedy)
    return SetOnNode(words.where, "PRE_SKIP", node, "pre_skip", code)


def _category(words: Words) -> SetOnNode:
    return SetOnNode(words.where, "CATEGORY", words.need("node's name"), "category", words.need("category"))


def _done(words: Words) -> SetOnNode:
    node = words.need("node's name")
    if node.upper() == ALL_NODES:
        raise UserError("ALL_NODES cannot be marked DONE.", "Name each node.")
    return SetOnNode(words.where, "DONE", node, "done", True)


def _maxjobs(words: Words) -> LimitCategory:
    return LimitCategory(words.where, words.need("category"), words.integer("limit", least=0))


def _config(words: Words) -> SetOnDag:
    return SetOnDag(words.where, "CONFIG", ConfigFile(words.path("file")))


def _jobstate_log(words: Words) -> SetOnDag:
    return SetOnDag(words.where, "JOBSTATE_LOG", JobstateLog(words.path("file")))


def _dot(words: Words) -> SetOnDag:
    dot = DotFile(words.path("file"), update=False, overwrite=True, header=None)
    while word := words.next():
        option = word.upper().replace("_", "-")
        if option in ("UPDATE", "DONT-UPDATE"):
            dot = dot._replace(update=option == "UPDATE")
        elif option in ("OVERWRITE", "DONT-OVERWRITE"):
            dot = dot._replace(overwrite=option == "OVERWRITE")
        elif option == "INCLUDE":
            dot = dot._replace(header=words.path("header file"))
        else:
            raise words.unexpected(word)
    return SetOnDag(words.where, "DOT", dot)


def _node_status_file(words: Words) -> SetOnDag:
    status = StatusFile(words.path("file"), interval_s=60, always_update=False)
    while word := words.next():
        if word.upper().replace("_", "-") == "ALWAYS-UPDATE":
            status = status._replace(always_update=True)
        else:
            status = status._replace(interval_s=words.as_seconds(word, "time between updates"))
    return SetOnDag(words.where, "NODE_STATUS_FILE", status)


def _set_job_attr(words: Words) -> SetOnDag | None:
    text = words.rest()
    if not text:
        raise UserError("The attribute is missing.")
    if match := re.fullmatch(r"(?:\+|my\.)?([a-z_]\w*)\s*=\s*(.+)", text, re.IGNORECASE | re.ASCII):
        return SetOnDag(words.where, "SET_JOB_ATTR", JobAttribute(match[1], match[2]))
    words.refuse(f"SET_JOB_ATTR {quoted(text)} sets nothing.", "Write: SET_JOB_ATTR name = value")
    return None


def _env(words: Words) -> SetOnDag | None:
    action, text = words.need("word GET or SET"), words.rest()
    if action.upper() not in ("GET", "SET"):
        raise words.unexpected(action)
    if not text:
        raise UserError("No variable is given.")
    if action.upper() == "GET":
        return SetOnDag(words.where, "ENV", Environment({}, text.replace(",", " ").split()))
    try:
        if text[0] == text[-1] == '"':
            given = split_environment(text[1:-1].replace('""', '"'))
        else:
            given = split_delimited_environment(text)
    except UserError as error:
        words.refuse(f"ENV SET sets nothing. {error.problem}", "Write: ENV SET A=1;B=2")
        return None
    return SetOnDag(words.where, "ENV", Environment(given, []))


def _reject(_: Words) -> None:
    raise UserError("REJECT marks this file as one that must not run.", "Remove the line to run it.")


def _save_point_file(words: Words) -> None:
    if words.need("node's name").upper() == ALL_NODES:
        raise UserError("SAVE_POINT_FILE cannot be used with ALL_NODES.", "Name each node.")
    words.next()
    words.warn(
        "SAVE_POINT_FILE is not supported: no file is saved.", "A failed DAG resumes from its rescue file."
    )


def _tolerance(words: Words) -> None:
    words.rest()
    words.refuse("TOLERANCE is not supported.", "Give each job a node, with a POST script that judges it.")


def _connect(words: Words) -> Connect:
    return Connect(words.where, words.need("splice's name"), words.need("second splice's name"))


def _pin(is_input: bool, words: Words) -> Pin:
    return Pin(words.where, is_input, words.need("node's name"), words.integer("pin's number", least=1))


_NODE_OPTIONS = "[DIR folder] [NOOP] [DONE]"
_SYNTAX: list[tuple[Callable[[Words], Statement | None], str]] = [
    (partial(_node, NodeKind.JOB), f"JOB name submit-file {_NODE_OPTIONS}"),
    (partial(_node, NodeKind.SUBDAG), f"SUBDAG EXTERNAL name dag-file {_NODE_OPTIONS}"),
    (partial(_node, NodeKind.FINAL), "FINAL name submit-file [DIR folder] [NOOP]"),
    (partial(_node, NodeKind.SERVICE), "SERVICE name submit-file [DIR folder] [NOOP]"),
    (partial(_node, NodeKind.PROVISIONER), "PROVISIONER name submit-file"),
    (_submit_description, "SUBMIT-DESCRIPTION name {, then the description's lines, then }"),
    (_splice, "SPLICE name dag-file [DIR folder]"),
    (_include, "INCLUDE file"),
    (_parent, "PARENT node... CHILD node..."),
    (_script, "SCRIPT [DEFER status seconds] [DEBUG file STDOUT|STDERR|ALL] PRE|POST|HOLD node command..."),
    (_retry, "RETRY node times [UNLESS-EXIT code]"),
    (_abort, "ABORT-DAG-ON node code [RETURN code]"),
    (_vars, 'VARS node [PREPEND|APPEND] name="value"..., with straight quotes'),
    (_priority, "PRIORITY node number"),
    (_pre_skip, "PRE_SKIP node code"),
    (_category, "CATEGORY node category"),
    (_done, "DONE node"),
    (_maxjobs, "MAXJOBS category limit"),
    (_config, "CONFIG file"),
    (_jobstate_log, "JOBSTATE_LOG file"),
    (_dot, "DOT file [UPDATE|DONT-UPDATE] [OVERWRITE|DONT-OVERWRITE] [INCLUDE header-file]"),
    (_node_status_file, "NODE_STATUS_FILE file [seconds] [ALWAYS-UPDATE]"),
    (_set_job_attr, "SET_JOB_ATTR name = value"),
    (_env, "ENV GET name..., or ENV SET name=value;name=value"),
    (_reject, "REJECT"),
    (_save_point_file, "SAVE_POINT_FILE node [file]"),
    (_tolerance, "TOLERANCE node failures"),
    (_connect, "CONNECT splice splice"),
    (partial(_pin, True), "PIN_IN node number"),
    (partial(_pin, False), "PIN_OUT node number"),
]
_COMMANDS = {usage.split()[0].replace("_", "-"): (parse, usage) for parse, usage in _SYNTAX}
