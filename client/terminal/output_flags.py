"""The flags that print ads for programs to read, in place of a command's table.

COMMAND = Command(..., flags=[..., *OUTPUT_FLAGS])
if output := chosen_output(arguments):
    output.write(query(projection=output.projection))
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pybatchd.terminal.cli import Arguments, Flag

if TYPE_CHECKING:
    from pybatchd.terminal.ad_output_formats import AdOutput

OUTPUT_FLAGS = (
    Flag("long", "print whole ads, as Name = value lines", aliases=("l",)),
    Flag("json", "print whole ads, as a JSON array"),
    Flag("xml", "print whole ads, as XML", excludes=("long", "json")),
    Flag(
        "attributes",
        "with -long, -json or -xml, print only these attributes, separated by commas",
        "NAMES",
        needs=("long", "json", "xml"),
    ),
    Flag(
        "autoformat",
        "print these values; after a colon: j job id, l labels, h headings, r unevaluated, V quoted, "
        "g blank line before each ad, and n, t or a comma between values",
        "EXPR...",
        aliases=("af",),
        takes_letters=True,
    ),
    Flag(
        "format",
        "print a value by a printf format, unless it is undefined",
        "FORMAT EXPR",
        excludes=("long", "json", "xml", "autoformat"),
    ),
)
OUTPUT_NAMES = tuple(flag.name for flag in OUTPUT_FLAGS)


def chosen_output(arguments: Arguments, *, of_jobs: bool = True) -> AdOutput | None:
    """Return the output format that the flags ask for, or None for the command's own table."""
    if not any(arguments.has(flag.name) for flag in OUTPUT_FLAGS):
        return None
    from pybatchd.terminal.ad_output_formats import read_output

    return read_output(arguments, of_jobs)
