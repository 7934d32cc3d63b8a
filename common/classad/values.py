"""What an ad stores, and what an expression gives."""

from enum import Enum
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias, final

if TYPE_CHECKING:
    from pybatchd.common.classad.ad import ClassAd

MIN_INTEGER = -(2**63)
MAX_INTEGER = 2**63 - 1


class Special(Enum):
    """The two values that mean that there is no ordinary value."""

    UNDEFINED = "undefined"
    ERROR = "error"

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.value

    def __bool__(self) -> bool:
        return False


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR


class AbsTime(NamedTuple):
    """A moment, in seconds since the epoch, and its time zone, in seconds east of Greenwich."""

    seconds: int
    offset: int = 0


class RelTime(NamedTuple):
    """A length of time."""

    seconds: float


@final
class Expr:
    """An expression, kept as text until someone evaluates it."""

    __slots__ = ("text",)
    text: str

    def __init__(self, text: str) -> None:
        object.__setattr__(self, "text", text)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("an Expr cannot be changed")

    def __reduce__(self) -> "tuple[type[Expr], tuple[str]]":
        return Expr, (self.text,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Expr({self.text!r})"

    def __str__(self) -> str:
        return self.text

    @property
    def references(self) -> frozenset[str]:
        """The lower-case names of the attributes that it reads, in any scope."""
        from pybatchd.common.classad.references import references_of

        return references_of(self.text)


Attribute: TypeAlias = bool | int | float | str | Expr
Value: TypeAlias = "Special | bool | int | float | str | list[Value] | ClassAd | AbsTime | RelTime"


class Decision(NamedTuple):
    """A policy's answer. `fault` says why the policy gave neither a boolean nor a number."""

    yes: bool
    fault: str | None = None


class ParseError(ValueError):
    """Text that is not an expression. `offset` counts characters from 0."""

    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(problem, offset)
        self.problem = problem
        self.offset = offset

    def __str__(self) -> str:
        return f"{self.problem} (at character {self.offset + 1})"
