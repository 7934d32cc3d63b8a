"""The names of HTCondor's older `classad`, whose expressions remember their ad and convert to numbers."""

from collections.abc import Iterator

from pybatchd.api.bindings import ad_parsing, ads, errors
from pybatchd.api.bindings.ad_parsing import ParserType as Parser
from pybatchd.api.bindings.ad_parsing import Source
from pybatchd.api.bindings.ads import ClassAdException, ClassAdParseError, Value, quote, unquote
from pybatchd.api.bindings.classad2 import version

__all__ = [
    "ClassAd",
    "ClassAdException",
    "ClassAdParseError",
    "ExprTree",
    "Parser",
    "Value",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "unquote",
    "version",
]
__getattr__ = errors.refusing("classad")


class ExprTree(ads.ExprTree):
    def __bool__(self) -> bool:
        return (value := self.eval()) is not Value.Undefined and bool(self._checked(value))

    def __int__(self) -> int:
        return int(self._checked(self.eval()))

    def __float__(self) -> float:
        return float(self._checked(self.eval()))

    def _checked(self, value: float) -> float:
        if isinstance(value, Value):
            raise ValueError(f"{self!r:.80} is {value.name.lower()}.")
        return value


class ClassAd(ads.ClassAd):
    def _expression(self, text: str) -> ExprTree:
        expression = ExprTree(text)
        expression._scope = self
        return expression


def parseAds(input: Source, parser: Parser = Parser.Auto) -> Iterator[ads.ClassAd]:
    return ad_parsing.parse_ads(input, parser, ClassAd)


def parseNext(input: Source, parser: Parser = Parser.Auto) -> ads.ClassAd:
    return next(parseAds(input, parser))


def parseOne(input: Source, parser: Parser = Parser.Auto) -> ads.ClassAd:
    return ad_parsing.parse_one(input, parser, ClassAd)
