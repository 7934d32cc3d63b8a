"""Prints ads for programs to read: -af, -format, -long, -json and -attributes, as in HTCondor."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.classad.values import Attribute
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.terminal.cli import Arguments, Given, warn
from pybatchd.terminal.display import printable
from pybatchd.terminal.fields import Field, is_attribute_name, likely_meant, show_value

_LETTERS = "jlhrVgnt,"
_ID_NAMES = ["ClusterId", "ProcId"]


class AdOutput(NamedTuple):
    """An output format that a command line has chosen."""

    # The attributes to ask for. Empty for all.
    projection: list[str]
    write: Callable[[Iterable[ClassAd]], None]


class _Column(NamedTuple):
    heading: str
    label: str
    text: Callable[[ClassAd], str]


def read_output(arguments: Arguments, of_jobs: bool) -> AdOutput:
    output = _read_form(arguments, of_jobs)
    noun = "job" if of_jobs else "ad"
    return output._replace(write=lambda ads: output.write(_noting_misspellings(output.projection, noun, ads)))


def _noting_misspellings(names: list[str], noun: str, ads: Iterable[ClassAd]) -> Iterator[ClassAd]:
    """Pass the ads through, and then warn of misspelt attributes, which print as undefined."""
    unseen: list[str] | None = None
    for ad in ads:
        unseen = [name for name in (names if unseen is None else unseen) if name not in ad]
        yield ad
    for name in dict.fromkeys(unseen or ()):
        if meant := likely_meant(name, noun):
            warn(Notice(f"no {noun} that was printed has {name}.", f"Did you mean {meant}?"))


def _read_form(arguments: Arguments, of_jobs: bool) -> AdOutput:
    autoformats = [given for given in arguments.flags if given.name == "autoformat"]
    for given in autoformats:
        _check_autoformat(given, of_jobs)
    listed = [name for names in arguments.values("attributes") for name in names.replace(",", " ").split()]
    texts = [text for given in autoformats for text in given.values] + arguments.values("format")[1::2]
    # An expression that reads nothing still needs a projection that is not empty.
    read = [name for text in texts for name in Field(text).names or ["MyType"]]
    writers = {"json": _write_json, "xml": _write_xml, "long": _write_long}
    if form := next(filter(arguments.has, writers), None):
        _check_names(arguments, form, listed, autoformats)
        names = listed + read + (_ID_NAMES if read and of_jobs else [])
        return AdOutput(names, partial(writers[form], names))
    if autoformats:
        columns = [column for given in autoformats for column in _columns(given)]
        letters = "".join(given.letters for given in autoformats)
        return AdOutput(
            read + (_ID_NAMES if "j" in letters else []), partial(_write_columns, columns, letters)
        )
    from pybatchd.terminal.printf import Format

    formats = [Format(*given.values) for given in arguments.flags if given.name == "format"]
    return AdOutput(read, lambda ads: sys.stdout.writelines(f.text(ad) for ad in ads for f in formats))


def _check_autoformat(given: Given, of_jobs: bool) -> None:
    if not given.values:
        raise UserError("-af needs at least one attribute or expression.", "For example: -af Name Owner")
    known = _LETTERS if of_jobs else _LETTERS.replace("j", "")
    if unknown := [letter for letter in given.letters if letter not in known]:
        raise UserError(f'-af has no letter "{unknown[0]}".', f"The letters are {' '.join(known)}")
    for one, other in ("hl", ",n"):
        if one in given.letters and other in given.letters:
            raise UserError(
                f'the letters "{one}" and "{other}" of -af do not go together.', "Give one of them."
            )
    if of_jobs and (job := next(filter(parse_job_spans, given.values[1:]), None)):
        raise UserError(f"-af would print {job} as a number.", "To select a job, put its id before -af.")


def _check_names(arguments: Arguments, form: str, listed: list[str], autoformats: list[Given]) -> None:
    """Refuse expressions and letters with -long or -json, where -af only chooses attributes."""
    if arguments.has("attributes") and not listed:
        raise UserError("-attributes needs at least one name.")
    for text in (*listed, *(text for given in autoformats for text in given.values)):
        if not is_attribute_name(text):
            raise UserError(
                f"-{form} prints only attributes, and {text[:80]!r} is not one.",
                "For expressions, use -af alone.",
            )
    if letters := "".join(given.letters for given in autoformats).replace("j", ""):
        raise UserError(f"-af:{letters} and -{form} do not go together.", "Give one of them.")


def _columns(given: Given) -> Iterable[_Column]:
    has_headings = "h" in given.letters
    has_labels = "l" in given.letters and not has_headings
    if "j" in given.letters:
        pattern = "{:>4}.{:<3}" if has_headings else "{}.{}"
        yield _Column(
            " ID",
            "ID = " if has_labels else "",
            lambda ad: pattern.format(ad.integer("ClusterId"), ad.integer("ProcId")),
        )
    for text in given.values:
        field = Field(text)
        show = field.unevaluated if "r" in given.letters else partial(_value, field, "V" in given.letters)
        yield _Column(text, f"{text} = " if has_labels else "", show)


def _value(field: Field, quoted: bool, ad: ClassAd) -> str:
    return show_value(field.value(ad), quoted=quoted)


def _write_columns(columns: list[_Column], letters: str, ads: Iterable[ClassAd]) -> None:
    after = "," if "," in letters else "\n" if "n" in letters else ""
    before = "\t" if "t" in letters else "" if "g" in letters else " "
    # With nothing between them, values would run together.
    separator = after + before or " "
    rows: Iterable[list[str]] = ([column.label + column.text(ad) for column in columns] for ad in ads)
    if "h" in letters:
        rows = _aligned([[column.heading for column in columns], *rows])
    start = "\n" if "g" in letters else ""
    sys.stdout.writelines(f"{start}{separator.join(row)}\n" for row in rows)


def _aligned(rows: list[list[str]]) -> list[list[str]]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = 0
    return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]


def _only(names: list[str], ads: Iterable[ClassAd]) -> Iterable[ClassAd]:
    """Drop all but the named attributes. A projection also returns the attributes that they read."""
    if not names:
        return ads
    wanted = {name.lower() for name in names}
    return (ClassAd({name: value for name, value in ad.items() if name.lower() in wanted}) for ad in ads)


def _write_long(names: list[str], ads: Iterable[ClassAd]) -> None:
    from pybatchd.common.classad.formats import format_long

    sys.stdout.writelines(format_long(ad) + "\n" for ad in _only(names, ads))


def _write_xml(names: list[str], ads: Iterable[ClassAd]) -> None:
    from pybatchd.terminal.xml_ads import xml_lines

    sys.stdout.writelines(xml_lines(_only(names, ads)))


def _write_json(names: list[str], ads: Iterable[ClassAd]) -> None:
    import json

    from pybatchd.common.classad.formats import attribute_json, format_each

    def member(name: str, attribute: Attribute) -> str:
        value = attribute_json(attribute)
        # Indenting takes the slow encoder, and only lists and ads need it.
        text = json.dumps(value, indent=2 if isinstance(value, list | dict) else None)
        return f"\n{json.dumps(name)}: {text}".replace("\n", "\n  ")

    start = "[\n"
    for ad in _only(names, ads):
        members = ",".join(format_each(ad, member))
        sys.stdout.write(f"{start}{{{members}\n}}\n" if members else f"{start}{{}}\n")
        start = ",\n"
    sys.stdout.write("[\n]\n" if start == "[\n" else "]\n")
