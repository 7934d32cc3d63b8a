"""The reference pages, made from the tables that the product itself reads."""

import re
from collections import defaultdict
from pathlib import Path

from manual.pages import anchor

from pybatchd.commands.catalogue import all_commands
from pybatchd.commands.master import windows_service
from pybatchd.common.config import declarations, templates
from pybatchd.common.config import unsupported as settings
from pybatchd.common.job.run_state import TRANSITIONS
from pybatchd.common.submit.keywords import KEYWORDS, TOPICS
from pybatchd.common.submit.unsupported import FEATURES, entries

_NOTICE = "<!-- Written by `python packaging/dev.py reference`. Edit the code, not this page. -->"


def reference_pages():
    pages = {"commands.md": _commands(), "keywords.md": _keywords(), "settings.md": _settings()}
    pages["run-states.md"] = _run_states()
    return {name: "\n\n".join([_NOTICE, *parts]) + "\n" for name, parts in pages.items()}


def commands_by_title():
    on_windows = (windows_service.INSTALL, windows_service.UNINSTALL)
    commands = {command.name: command for command in all_commands()}
    return dict(sorted((commands | {f"{each.name} on Windows": each for each in on_windows}).items()))


def _commands():
    commands = commands_by_title()
    yield "# Commands"
    yield (
        "Each command's `--help` prints the same. Flags take one dash or two and may be shortened; any other "
        "flag is\nrefused by name."
    )
    rows = [
        (f"[`{title}`](#{anchor(title)})", _plain(_first_sentence(command.summary)))
        for title, command in commands.items()
    ]
    yield _table(("Command", "Does"), rows)
    for title, command in commands.items():
        yield f"## {title}"
        yield f"```text\n{f'{command.name} {command.usage}'.rstrip()}\n\n{command.summary}\n```"
        if command.flags:
            yield _table(("Flag", "Meaning"), [(_label(flag), _plain(flag.help)) for flag in command.flags])
        yield f"```sh\n{command.example}\n```"


def _label(flag):
    return _names([f"-{flag.name} {flag.values}".rstrip(), *(f"-{alias}" for alias in flag.aliases)])


def _first_sentence(text):
    return re.split(r"(?<=\.)\s", text, maxsplit=1)[0].replace("\n", " ")


def _keywords():
    yield "# Submit keywords"
    yield (
        "Keywords ignore letter case. Besides these, `request_NAME` asks for a custom resource, and "
        "`+Name = value` sets\nan attribute of your own. [Jobs](../jobs.md) explains the file."
    )
    for topic, keywords in TOPICS.items():
        yield f"## {topic}"
        rows = [
            (f"`{each.name}`", _plain(each.meaning), _names(filter(None, (each.attribute, *each.aliases))))
            for each in keywords
        ]
        yield _table(("Keyword", "Meaning", "Also spelt"), rows)
    yield "## Not supported"
    yield (
        "These keywords and attributes of HTCondor's are refused, unless their value asks for nothing. A "
        "keyword marked\n(hint) does not change a job's result, and only draws a warning."
    )
    unsupported = defaultdict(list)
    for keyword in KEYWORDS.values():
        if keyword.instead:
            unsupported[keyword.instead].append(f"`{keyword.name}`" + " (hint)" * keyword.is_hint)
    for feature in FEATURES:
        unsupported[feature.instead] += [f"`+{name}`" for name, _ in entries(feature.attributes)]
    rows = [(", ".join(names), _plain(remedy)) for remedy, names in unsupported.items()]
    yield _table(("Names", "What to do"), rows)


def _settings():
    yield "# Settings"
    yield (
        "[Administration](../administration.md#configuration) says where to put them. `<N>` stands for a "
        "number and `<NAME>`\nfor a name of yours. Each section is a file of "
        "[`config/defaults/`](../../config/defaults)."
    )
    for path, text in declarations.default_files().items():
        yield f"## {Path(path).stem.capitalize()}"
        rows = [row for paragraph in text.split("\n\n") for row in _setting_rows(paragraph, path)]
        yield _table(("Setting", "Default", "Kind", "Meaning"), rows)
    yield "## Templates"
    rows = [
        _template_row(category, name, Path(path).read_text(encoding="utf-8"))
        for category in templates.CATEGORIES
        for name, path in templates.shipped_templates(category).items()
    ]
    yield _table(("Line", "Effect"), rows)
    groups = [
        (
            group.remedy,
            [name for name in group.names.split() if "*" in name or settings.status(name) is group],
        )
        for group in settings.UNSUPPORTED
    ]
    yield from _unsupported("settings", groups)


def _template_row(category, name, text):
    """Its opening comment may begin with its spelling and parameters, as in `Name(seconds): what it does`."""
    comment = _comment(re.match(r"(#.*\n)+", text)[0])
    named = re.match(rf"({name}(?:\(.*?\))?): (.*)", comment, re.IGNORECASE)
    spelling, effect = named.groups() if named else (name, comment)
    return f"`use {category} : {spelling}`", _plain(effect[0].upper() + effect[1:])


def _setting_rows(paragraph, path):
    """A paragraph's comment explains all that it declares, so only the first row has it."""
    defaults = dict(re.findall(r"^(\w+) *= *(.*)$", paragraph, re.MULTILINE))
    kinds = {setting.name: _kind(setting) for setting in declarations.parse(paragraph, path)}
    spellings = {name.upper(): name for name in defaults}
    meaning = _plain(_comment(paragraph))
    for key in dict.fromkeys([*kinds, *spellings]):
        name = spellings.get(key, key)
        yield f"`{name}`", _names(filter(None, [defaults.get(name)])), kinds.get(key, "macro"), meaning
        meaning = "See above."


def _kind(setting):
    if setting.choices:
        return _names(setting.choices)
    bounds = [("from", setting.least), ("to", setting.most)]
    words = [f"{word} {bound:,.12g}" for word, bound in bounds if bound is not None]
    return " ".join([setting.kind.replace("_", " "), *words])


def _comment(text):
    return " ".join(re.findall(r"^# (.*)$", text, re.MULTILINE))


def _unsupported(what, groups):
    yield "## Not supported"
    yield f"Unless they are listed above, these {what} of HTCondor's have no effect and draw a warning."
    yield _table(("Names", "What to do"), [(_names(names), _plain(remedy)) for remedy, names in groups])


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def _plain(text):
    """Markdown that shows the text as it is, with its `code` as code."""
    return re.sub(r"`[^`]*`|([\\<*$\[]|\b_|_\b)", lambda found: "\\" * bool(found[1]) + found[0], text)


def _table(headings, rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _run_states():
    yield "# A run's states"
    yield (
        "This is drawn from the table in `common/job/run_state.py`, which describes each state. "
        "An event that has no arrow leaves the state as it is."
    )
    arrows = "".join(
        f"    {state.value} --> {target.value}: {event.value}\n"
        for state, targets in TRANSITIONS.items()
        for event, target in targets.items()
    )
    yield f"```mermaid\nstateDiagram-v2\n{arrows}```"
