"""Ads in HTCondor's XML form, for -xml."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from html import escape

from pybatchd.common.classad import ClassAd
from pybatchd.common.classad.formats import Json, attribute_json, format_each
from pybatchd.common.classad.values import Attribute

# XML has no way to write these characters.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def xml_lines(ads: Iterable[ClassAd]) -> Iterator[str]:
    yield '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'
    for ad in ads:
        yield "".join(["<c>\n", *format_each(ad, _line), "</c>\n"])
    yield "</classads>\n"


def _line(name: str, attribute: Attribute) -> str:
    element = (
        f"<s>{_text(attribute)}</s>" if isinstance(attribute, str) else _element(attribute_json(attribute))
    )
    return f'    <a n="{_text(name)}">{element}</a>\n'


def _element(value: Json) -> str:
    match value:
        case None:
            return "<un/>"
        case bool():
            return f'<b v="{"t" if value else "f"}"/>'
        case int():
            return f"<i>{value}</i>"
        case float():
            return f"<r>{value:.15E}</r>"
        case list():
            return f"<l>{''.join(map(_element, value))}</l>"
        case dict():
            fields = "".join(f'<a n="{_text(name)}">{_element(each)}</a>' for name, each in value.items())
            return f"<c>{fields}</c>"
        case _ if value.startswith("/Expr(") and value.endswith(")/"):
            return f"<e>{_text(value[6:-2])}</e>"
    return f"<s>{_text(value)}</s>"


def _text(text: str) -> str:
    return escape(_UNWRITABLE.sub("\ufffd", text)).replace("\n", "&#10;").replace("\r", "&#13;")
