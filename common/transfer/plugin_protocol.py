"""The texts that pass between a daemon and a transfer plugin, by HTCondor's protocol. It does no I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, evaluate, parse, quote
from pybatchd.common.classad.formats import parse_long
from pybatchd.common.job.files import URL_METHOD

QUERY_FLAG = "-classad"
QUERY_TIMEOUT_S = 20.0
_STRING_OR_BRACKET = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"|[\[\]]')


class Plugin(NamedTuple):
    path: str
    methods: tuple[str, ...]
    # Version 1 of the protocol has one call for each file, with its source and its target as arguments.
    takes_many_files: bool = True


class UrlFile(NamedTuple):
    """A URL, and the file in the sandbox that it is fetched to or sent from."""

    url: str
    path: str


def read_description(path: str, output: str) -> Plugin:
    """Read a plugin's answer to `-classad`. Raise ValueError if it is not that of a transfer plugin."""
    ad = next(iter(read_ads(output)), ClassAd())
    methods = tuple(
        filter(URL_METHOD.fullmatch, ad.string("SupportedMethods").lower().replace(",", " ").split())
    )
    if not methods or ad.string("PluginType", "FileTransfer").lower() != "filetransfer":
        raise ValueError(f"its answer to {QUERY_FLAG} is not a FileTransfer ad with SupportedMethods")
    return Plugin(path, methods, ad.boolean("MultipleFileSupport") or ad.integer("ProtocolVersion") > 1)


def request_text(files: Iterable[UrlFile]) -> str:
    return "".join(f"[ LocalFileName = {quote(file.path)}; Url = {quote(file.url)} ]\n" for file in files)


def read_ads(text: str) -> list[ClassAd]:
    """Read a series of ads, in brackets or as lines. Raise ValueError if they are malformed."""
    if not text.lstrip().startswith("["):
        try:
            return parse_long(text, "")
        except UserError as error:
            raise ValueError(error.problem) from None
    ads, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] == "[":
            start, depth = start if depth else token.start(), depth + 1
        elif token[0] == "]" and not (depth := depth - 1):
            ads.append(evaluate(parse(text[start : token.end()])))
    return [ad for ad in ads if isinstance(ad, ClassAd)]
