"""pyconfig_val: the value of a setting, and where it came from. It reads the files, so no pool need run."""

from __future__ import annotations

import sys

from pybatchd.common import textfile
from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config, load_config
from pybatchd.common.config.declarations import default_files
from pybatchd.common.config.sources import DAEMONS
from pybatchd.common.config.templates import CATEGORIES, shipped_templates
from pybatchd.common.macros import Definition
from pybatchd.common.platform import host
from pybatchd.common.pool.home import find_home
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.version import version_lines

COMMAND = Command(
    name="pyconfig_val",
    usage="[options] NAME... | -dump [PATTERN...] | use CATEGORY[:TEMPLATE]",
    summary="Print settings as the pool's config files and the environment give them.",
    example="pyconfig_val -v DAEMON_LIST\npyconfig_val -dump '^SLOT'",
    flags=[
        Flag("verbose", "also say where each value came from"),
        Flag("dump", "print every setting whose name matches a regular expression, unexpanded"),
        Flag("summary", "print what each config file sets"),
        Flag("config", "list the config files that are read"),
        Flag("raw", "leave macros unexpanded"),
        Flag("expanded", "expand macros, also with -dump"),
        Flag("evaluate", "evaluate the value as a ClassAd expression"),
        Flag("default", "print the shipped default"),
        Flag("macro", "expand each argument as if it were a value"),
        Flag("subsystem", "look names up as this daemon does", "NAME"),
        *(Flag(daemon.lower(), f"the same as -subsystem {daemon}") for daemon in DAEMONS),
        Flag("local-name", "prefer settings written NAME.SETTING", "NAME"),
        Flag("root-config", "read this file in place of config.d", "FILE"),
        Flag(
            "name",
            "on the central host: print the expanded values that this host's daemons run with",
            "HOST",
            excludes=("raw", "default", "config", "local-name", "root-config"),
        ),
    ],
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    words = arguments.words
    if len(words) > 1 and words[0].lower() == "use":
        return _show_templates("".join(words[1:]))
    if not (words or any(map(arguments.has, ("dump", "summary", "config")))):
        raise UserError("no setting is named.", "Give a name, or -dump for all. See `pyconfig_val --help`.")
    config = _load(arguments)
    if arguments.has("config"):
        print("Configuration source:", file=sys.stderr, flush=True)
        print("".join(f"\t{path}\n" for path in config.sources.files), end="")
    if arguments.has("summary"):
        _summarise(config, arguments)
    elif arguments.has("dump"):
        _dump(config, arguments)
    elif arguments.has("macro"):
        for word in words:
            print(config.table.expand(word))
    else:
        found = [_show_value(config, name, arguments) for name in words]
        return 0 if all(found) else 1
    return 0


def _load(arguments: Arguments) -> Config:
    daemon = next((daemon for daemon in DAEMONS if arguments.has(daemon.lower())), None)
    if arguments.has("name"):
        from pybatchd.hosts.fleet import config_of

        subsystem = arguments.value("subsystem") or daemon or ""
        return config_of(find_home(), arguments.value("name") or "", subsystem.lower())
    config = load_config(
        find_home().path,
        arguments.value("subsystem") or daemon,
        local_name=arguments.value("local-name"),
        root_file=arguments.value("root-config"),
        asked_for=arguments.words,
    )
    for notice in config.warnings:
        warn(notice)
    return Config(config.sources, config.sources.shipped) if arguments.has("default") else config


def _show_value(config: Config, name: str, arguments: Arguments) -> bool:
    definition = config.table.get(name)
    text = _text(config, definition, arguments, raw=arguments.has("raw")) if definition else ""
    if definition and text:
        print(_assignment(definition.name, text) if arguments.has("verbose") else text)
    else:
        print(f"Not defined: {name.upper()}", file=sys.stderr)
    if arguments.has("verbose"):
        if definition:
            print(f" # at: {_origin(config, definition)}")
            print(_note("raw", f"{definition.name} = {definition.text}"))
            _print_default(config, definition)
        print()
    return bool(text)


def _text(config: Config, definition: Definition, arguments: Arguments, *, raw: bool) -> str:
    if raw:
        return definition.text
    if not arguments.has("evaluate"):
        return config.text(definition.name) or ""
    from pybatchd.common import classad

    try:
        expression = config.expression(definition.name)
    except UserError:
        # Text such as a path or a list stands for itself.
        expression = None
    if expression is None:
        return config.text(definition.name) or ""
    value = classad.evaluate(expression)
    return value if isinstance(value, str) else classad.unparse(value)


def _dump(config: Config, arguments: Arguments) -> None:
    definitions = sorted(config.table.definitions(), key=lambda definition: definition.name.lower())
    groups = [(word, _matching(definitions, word)) for word in arguments.words]
    raw = not (arguments.has("expanded") or arguments.has("evaluate"))
    print(f"# Configuration from machine: {arguments.value('name') or host.full_hostname()}")
    for word, chosen in groups or [("", definitions)]:
        print()
        if groups:
            print(f"# Parameters with names that match {word}:")
        for definition in chosen:
            print(_assignment(definition.name, _text(config, definition, arguments, raw=raw)))
            if arguments.has("verbose"):
                print(f" # at: {_origin(config, definition)}")
                other_form = (config.text(definition.name) or "") if raw else definition.text
                print(_note("expanded" if raw else "raw", other_form))
                _print_default(config, definition)
    if not (arguments.has("verbose") or arguments.has("name")):
        print("# Contributing configuration file(s):", *config.sources.files, sep="\n#\t")


def _summarise(config: Config, arguments: Arguments) -> None:
    print(f"# pyconfig_val {version_lines().splitlines()[0]}")
    order = {path: index for index, path in enumerate(config.sources.files)}
    own = [d for d in config.table.definitions() if not config.sources.is_shipped(d)]
    path = None
    for definition in sorted(own, key=lambda d: (order.get(d.where.path, len(order)), d.where)):
        if definition.where.path != path:
            path = definition.where.path
            print(f"\n#\n# from {path}\n#")
        text = _text(config, definition, arguments, raw=not arguments.has("expanded"))
        print(_assignment(definition.name, text))


def _show_templates(wanted: str) -> int:
    category, _, name = wanted.partition(":")
    if category.upper() not in CATEGORIES:
        raise UserError(f'`use` has no category "{category}".', f"Use {', '.join(CATEGORIES)}.")
    templates = shipped_templates(category)
    if not name:
        print(f"use {category.upper()} accepts", *templates, sep="\n  ")
    elif name.lower() in templates:
        lines = textfile.read_text(templates[name.lower()], "template").splitlines()
        print(f"use {category.upper()}:{name} is", *lines, sep="\n\t")
    else:
        raise UserError(
            f'no working template is named "{wanted}".', f"`pyconfig_val use {category}` lists them."
        )
    return 0


def _matching(definitions: list[Definition], word: str) -> list[Definition]:
    from pybatchd.common.config.name_pattern import NamePattern

    pattern = NamePattern(word, f'"{word}"', options="i")
    return [definition for definition in definitions if pattern.is_in(definition.name)]


def _origin(config: Config, definition: Definition) -> str:
    where = definition.where
    if where.path in default_files():
        return "<Default>"
    template = config.sources.templates.used.get(where)
    line = f", line {where.line}" if where.line else ""
    return where.path + line + (f", use {template}" if template else "")


def _print_default(config: Config, definition: Definition) -> None:
    shipped = config.sources.shipped.get(definition.name)
    if shipped and shipped.text and shipped.text != definition.text:
        print(_note("default", shipped.text))


def _assignment(name: str, text: str) -> str:
    """Return the config line, or lines, that would set the value."""
    if "\n" not in text:
        return f"{name} = {text}"
    return "\n   ".join([f"{name} @=end", *text.split("\n")]) + "\n@end"


def _note(label: str, text: str) -> str:
    return "\n #   ".join([f" # {label}: ", *text.split("\n")]) if "\n" in text else f" # {label}: {text}"
