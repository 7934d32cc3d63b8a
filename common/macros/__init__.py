"""The macro language under both config files and submit files.

A `Reader` fills a `MacroTable` from text; values stay unexpanded until they are asked for:

    table = MacroTable(environment=os.environ, cwd="/home/ann")
    table.define("n", "5", Location("<command line>"))
    reader = Reader(table, statement=on_statement)
    reader.read(text, "job.sub")            # May be called again, also from inside `on_statement`.
    reader.warnings                         # list[Notice], from `warning :` lines and the like

    table.get("Output")                     # Definition(name, text, where), unexpanded; or None
    table.definitions()                     # All of them, in the order of first definition
    trace = Trace()
    table.value("Output", variables={"process": "3"}, trace=trace)      # "out.3"; None if not defined
    table.expand("$(n) of $(Item)", where, variables={"item": "x"}, trace=trace)
    trace.names, trace.random

Names are matched in any letter case. `variables` has lower-case keys and wins over the table. A `Trace`
gathers the lower-case names that expansions looked up (defined or not, at any depth), and whether any drew
a random number. `$$(...)` is left alone.
`table.copy()` keeps the state at a `queue` line.

The reader handles comments, continuation, `NAME = value`, `NAME @=tag` blocks, `if`/`elif`/`else`/`endif`,
`include`, `use`, `error :` and `warning :`. Giving it `statement` selects the submit dialect: `+Name = value`
defines `MY.Name`, and every other line outside a false branch goes to `statement(line, lines)`. That returns
False for a line that it does not know either, and may take the lines that follow from `lines`, with
`lines.next_logical()` (trimmed and joined, without comments and blanks).

Every mistake is a `UserError` with its place. `limits` bounds loops, sizes and nesting.
"""

from pybatchd.common.macros.conditions import HTCONDOR_VERSION
from pybatchd.common.macros.expansion import Trace
from pybatchd.common.macros.lines import Line, Lines
from pybatchd.common.macros.reader import Reader
from pybatchd.common.macros.references import literal
from pybatchd.common.macros.table import Definition, MacroTable

__all__ = ["HTCONDOR_VERSION", "Definition", "Line", "Lines", "MacroTable", "Reader", "Trace", "literal"]
