"""Bounds that make a runaway file fail quickly."""

from pybatchd.common.base.errors import UserError

MAX_VALUE_CHARS = 4 * 2**20
MAX_MACRO_DEPTH = 100
MAX_REFERENCES = 100_000
# These apply to all the expansions of one file together. Each line and each job allows some more references.
MAX_TOTAL_CHARS = 256 * 2**20
MAX_TOTAL_REFERENCES = 500_000
REFERENCES_PER_LINE = 10
REFERENCES_PER_JOB = 1000
# This many evaluation steps of a function's ClassAd expression count as one reference.
STEPS_PER_REFERENCE = 20
MAX_FORMAT_WIDTH = 1000
MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 1000
MAX_INCLUDED_BYTES = 16 * 2**20
MAX_COMMAND_SECONDS = 60


def check_size(characters: int) -> None:
    if characters > MAX_VALUE_CHARS:
        raise UserError(
            f"Expanding this value passes the limit of {MAX_VALUE_CHARS:,} characters.",
            "Look for macros that repeat each other many times.",
        )


def check_depth(depth: int) -> None:
    if depth > MAX_MACRO_DEPTH:
        raise UserError(
            f"Macros nest deeper than the limit of {MAX_MACRO_DEPTH}.", "Shorten the chain of references."
        )
