"""Checks what a user has set, and finds three kinds of problem.

A bad value raises UserError at once. A line that is certainly wrong, such as a misspelt name, is a mistake:
the configuration can be read, but not put in force. Any other line that does nothing draws a warning.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from pybatchd.common.base.errors import Notice, TypoNotice, UserError
from pybatchd.common.base.spelling import nearest
from pybatchd.common.config import declarations, unsupported, values
from pybatchd.common.config.config import Config
from pybatchd.common.config.name_lists import list_mistakes, unlisted_warnings
from pybatchd.common.config.sources import DAEMONS, ENVIRONMENT, SUBSYSTEMS
from pybatchd.common.macros import Definition, Trace
from pybatchd.common.macros.lines import excerpt
from pybatchd.common.macros.references import split
from pybatchd.common.platform import host

MAX_NAMES = 10_000
MAX_TOTAL_CHARS = 16 * 2**20
MAX_TOTAL_REFERENCES = 500_000
# Looking for a misspelling takes about a millisecond.
_MAX_SUGGESTIONS = 100
_MAX_NAMES_TO_GUESS_FROM = 1000

# A command line or a pattern may really contain " #".
_MAY_HOLD_A_HASH = ("ARGS", "ARGUMENTS", "ENV", "HOOK", "REGEXP")


class _Problem(NamedTuple):
    notice: Notice
    is_mistake: bool


class _Expanded(NamedTuple):
    """A setting's expanded value, and the lower-case names that it reads."""

    name: str
    text: str
    reads: set[str]
    is_supported: bool
    undefined: list[_Problem]


def validate_settings(config: Config, asked_for: set[str]) -> tuple[list[Notice], list[Notice]]:
    """Return the mistakes and the warnings."""
    own = [d for d in config.table.definitions() if not config.sources.is_shipped(d)]
    if len(own) > MAX_NAMES:
        problem = f"The configuration sets more than the limit of {MAX_NAMES:,} names."
        raise UserError(problem, "Remove those that are not needed.", own[MAX_NAMES].where)
    trace = Trace()
    # All processes must refuse the same files, so each checks the values of every subsystem named in them.
    scopes = {_split_scope(config, definition.name)[0] for definition in own}
    tables = [config.table.copy([scope] if scope else []) for scope in sorted(scopes | {""})]
    views = [Config(config.sources, table) for table in tables]
    expanded = [value for view in views for value in _checked(view, own, trace)]
    used = trace.names | config.sources.trace.names | _mentioned(own)
    in_effect = _in_effect(expanded)
    effective = [value for value in expanded if value.is_supported or value.name.lower() in in_effect]
    problems = [
        *(problem for value in effective for problem in value.undefined),
        *_comment_warnings(config, own),
        *_name_warnings(config, own, used, in_effect, asked_for),
        *_daemon_warnings(config),
    ]
    # A list may be defined for all daemons and its names for only one, so a mistake must show in every view.
    first, *others = (list(list_mistakes(view)) for view in views)
    mistakes = [notice for notice in first if all(notice in each for each in others)]
    mistakes += [notice for each in others for notice in each if notice not in first]
    mistakes += [each.notice for each in problems if each.is_mistake]
    warnings = [each.notice for each in problems if not each.is_mistake]
    return mistakes, [*warnings, *unlisted_warnings(config), *_host_warnings(config)]


def _split_scope(config: Config, name: str) -> tuple[str, str]:
    """Split SCHEDD.X into ("SCHEDD", "X"). Any other name gives ("", name)."""
    scope, _, rest = name.upper().partition(".")
    known = scope in SUBSYSTEMS or scope in config.sources.scopes
    return (scope, rest) if rest and known else ("", name.upper())


def _checked(config: Config, own: list[Definition], trace: Trace) -> Iterator[_Expanded]:
    changed = {_split_scope(config, definition.name)[1].lower() for definition in own}
    mentioned = _mentioned(own)
    dependent = [d for d in config.sources.shipped.definitions() if "$" in d.text]
    for definition in [*own, *dependent]:
        name = _split_scope(config, definition.name)[1]
        if config.table.get(name) is not definition:
            continue
        read = Trace()
        text = config.table.expand(definition.text, definition.where, trace=read).strip()
        _add_up(trace, read, definition)
        status = unsupported.status(name)
        setting = status if isinstance(status, declarations.Setting) else None
        # MEMORY_LIMIT is a concurrency limit, unless it is a site's macro for use in a policy.
        if setting and setting.name.startswith("<") and name.lower() in mentioned:
            setting = None
        causes = [name.lower()] if name.lower() in changed else sorted(read.names & changed)
        if text and causes and setting:
            try:
                config.convert(name, text, partial(values.check, setting))
            except UserError as error:
                # A shipped default goes wrong only through a macro that the user has changed.
                raise UserError(error.problem, error.remedy, config.location(causes[0])) from None
        yield _Expanded(
            name, text, read.names, setting is not None, _undefined_references(config, definition, text)
        )


def _undefined_references(config: Config, definition: Definition, value: str) -> list[_Problem]:
    """Report references to undefined macros. One is a mistake if it is misspelt or the whole value."""
    if config.sources.is_shipped(definition) or definition.where in config.sources.templates.used:
        return []
    plain = [part.body for part in split(definition.text) if not isinstance(part, str) and not part.function]
    names = [name for name in dict.fromkeys(plain) if re.fullmatch(r"[\w.]+", name, re.ASCII)]
    prefixes = ["", *(f"{subsystem}." for subsystem in SUBSYSTEMS)]
    return [
        _Problem(
            Notice(
                f"{definition.name} uses $({name}), which is not defined and so is empty.",
                f"Check the spelling, define it, or write $({name}:) if empty is right.",
                definition.where,
            ),
            not value or (index < _MAX_SUGGESTIONS and _is_near_another(config, name, definition)),
        )
        for index, name in enumerate(names)
        if not any(config.table.get(prefix + name) for prefix in prefixes)
        and name.upper() != "DOLLAR"
        and not declarations.find(name)
    ]


def _is_near_another(config: Config, name: str, user: Definition) -> bool:
    """Whether a name looks like a misspelling of another. RULE1 is not one of RULE2."""
    stem, others = re.sub(r"\d", "", name.upper()), config.names()[:_MAX_NAMES_TO_GUESS_FROM]
    known = (each for each in others if each != user.name.upper() and re.sub(r"\d", "", each) != stem)
    return len(others) < _MAX_NAMES_TO_GUESS_FROM and nearest(name, known) is not None


def _add_up(total: Trace, part: Trace, definition: Definition) -> None:
    total.add(part)
    if total.references > MAX_TOTAL_REFERENCES or total.characters > MAX_TOTAL_CHARS:
        raise UserError(
            f"The configuration expands past the limit of {MAX_TOTAL_REFERENCES:,} references "
            f"or {MAX_TOTAL_CHARS:,} characters in all.",
            "Look for macros that repeat each other many times.",
            definition.where,
        )


def _mentioned(own: list[Definition]) -> set[str]:
    """Return every name after `$(`, even in a default that no expansion needed, as in $(A:$(B))."""
    return {name for d in own if "$" in d.text for name in re.findall(r"\$\(([\w.]+)", d.text.lower())}


def _in_effect(expanded: list[_Expanded]) -> set[str]:
    """Return the names that lists such as STARTD_ATTRS give, and all that these or a setting read."""
    lists = [value.text for value in expanded if value.name.endswith(("_ATTRS", "_EXPRS"))]
    listed = {word.lstrip("+").lower() for text in lists for word in values.words(text)}
    return listed.union(
        *(value.reads for value in expanded if value.is_supported or value.name.lower() in listed)
    )


def _name_warnings(
    config: Config, own: list[Definition], used: set[str], in_effect: set[str], asked_for: set[str]
) -> list[_Problem]:
    notices: list[_Problem] = []
    for definition in own:
        name = _split_scope(config, definition.name)[1]
        status = unsupported.status(name)
        is_htcondors = name in unsupported.unsupported_by_name()
        # A site's own GPU_MODEL or BATCH_USER matches a pattern only by chance.
        if isinstance(status, declarations.Setting) or (name.lower() in in_effect and not is_htcondors):
            continue
        if status is None and _serves_as_macro(config, definition, name, used):
            continue
        may_be_typo = len(notices) < _MAX_SUGGESTIONS and not is_htcondors
        near = _near_miss(name, also_warned=status is None) if may_be_typo else None
        if status or near or name not in asked_for:
            # The environment may be meant for HTCondor, so only a file can have a misspelt setting.
            is_misspelt = near is not None and definition.where != ENVIRONMENT and _is_misspelt(name, near)
            notices.append(_Problem(_name_warning(definition, status, near), is_misspelt))
    return notices


def _is_misspelt(name: str, near: str) -> bool:
    """Whether the name can only stand for that working setting. START2 may be a site's own macro."""
    if not declarations.find(near.rpartition(".")[2]) or name.strip("0123456789_") == near:
        return False
    if unsupported.status(name) is None:
        return True
    # HTCondor has many more settings that start alike, so the names must be equal but for underscores and S.
    return re.sub("[_S]", "", name) == re.sub("[_S]", "", near)


def _name_warning(definition: Definition, status: unsupported.Unsupported | None, near: str | None) -> Notice:
    name = excerpt(definition.name)
    kind, guess = (TypoNotice, f"Did you mean {near}?") if near else (Notice, "")
    if status:
        remedy = f"{guess} {status.remedy}".lstrip()
        return kind(f"{name} is not supported, and has no effect.", remedy, definition.where)
    return kind(
        f"{name} is not a setting that pybatchd knows, and no other value uses it.",
        guess or "Remove it. To advertise it as an attribute of slots, list it in STARTD_ATTRS.",
        definition.where,
    )


def _serves_as_macro(config: Config, definition: Definition, name: str, used: set[str]) -> bool:
    return (
        not used.isdisjoint((name.lower(), definition.name.lower()))
        or config.sources.shipped.get(name) is not None
        or definition.where in config.sources.templates.used
    )


def _near_miss(name: str, *, also_warned: bool) -> str | None:
    scope, dot, rest = name.partition(".")
    if dot and (subsystem := nearest(scope, SUBSYSTEMS)):
        return f"{subsystem}.{rest}"
    pieces = name.split("_")[:10]
    number = next((piece for piece in pieces if piece.isdigit()), "1")
    working = {
        setting.name.replace("<N>", number).replace("<NAME>", piece)
        for setting in declarations.declared()
        for piece in (pieces if "<NAME>" in setting.name else [""])
    }
    return nearest(name, working - {name}) or (
        nearest(name, unsupported.unsupported_by_name()) if also_warned else None
    )


def _comment_warnings(config: Config, own: list[Definition]) -> Iterator[_Problem]:
    """Report a trailing comment in a text or list setting. Other kinds of value fail to parse with one."""
    for definition in (definition for definition in own if re.search(r"\s#", definition.text)):
        setting = unsupported.status(_split_scope(config, definition.name)[1])
        if isinstance(setting, declarations.Setting) and setting.kind in ("text", "words"):
            problem = f"The text after # is part of the value of {definition.name}."
            notice = Notice(problem, "A comment needs a line of its own.", definition.where)
            yield _Problem(notice, not setting.name.endswith(_MAY_HOLD_A_HASH))


def _daemon_warnings(config: Config) -> Iterator[_Problem]:
    for word in config.words("DAEMON_LIST")[:_MAX_SUGGESTIONS]:
        if word.upper() not in DAEMONS:
            near = nearest(word, DAEMONS)
            notice = (TypoNotice if near else Notice)(
                f"DAEMON_LIST names {excerpt(word)}, which pybatchd does not have and will not start.",
                f"Did you mean {near}?" if near else f"Remove it. The daemons are {', '.join(DAEMONS)}.",
                config.location("DAEMON_LIST"),
            )
            # STARTER looks like a misspelling of STARTD, but it is a real daemon, which the startd starts.
            yield _Problem(notice, near is not None and word.upper() not in SUBSYSTEMS)


def _host_warnings(config: Config) -> Iterator[Notice]:
    own_names = (host.hostname(), host.full_hostname(), config.text("FULL_HOSTNAME") or "")
    here = {"localhost", "127.0.0.1", *own_names}
    accepted = {name.lower() + port for name in here for port in ("", ":0")}
    name = "CONDOR_HOST" if config.is_default("COLLECTOR_HOST") else "COLLECTOR_HOST"
    if foreign := [word for word in config.words(name) if word.lower() not in accepted]:
        yield Notice(
            f"{name} names {excerpt(foreign[0])}, but a host finds its pool by joining it.",
            f"Remove {name}, and see `pymaster invite --help`.",
            config.location(name),
        )
