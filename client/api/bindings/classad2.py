"""The names of HTCondor's `classad2`."""

from collections.abc import Iterator

from pybatchd.api.bindings import ad_parsing, errors
from pybatchd.api.bindings.ad_parsing import ParserType, Source
from pybatchd.api.bindings.ads import ClassAd, ClassAdException, ExprTree, Value, quote, unquote
from pybatchd.common.macros import HTCONDOR_VERSION

__all__ = [
    "ClassAd",
    "ClassAdException",
    "ExprTree",
    "Parser",
    "ParserType",
    "Value",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "unquote",
    "version",
]
__getattr__ = errors.refusing("classad2")
Parser = ParserType


def parseAds(input: Source, parser: ParserType = Parser.Auto) -> Iterator[ClassAd]:
    return ad_parsing.parse_ads(input, parser, ClassAd)


def parseNext(input: Source, parser: ParserType = Parser.Auto) -> ClassAd | None:
    return next(parseAds(input, parser), None)


def parseOne(input: Source, parser: ParserType = Parser.Auto) -> ClassAd:
    return ad_parsing.parse_one(input, parser, ClassAd)


def version() -> str:
    return ".".join(map(str, HTCONDOR_VERSION))
