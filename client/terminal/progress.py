"""Progress bars. Off a terminal nothing is drawn, and rich is not imported."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, NamedTuple, Self, TextIO

from pybatchd.terminal.display import printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

# Work that ends sooner than this needs no bar.
QUIET_AT_FIRST_S = 0.5
_REDRAW_S = 0.1
_MAX_TITLE = 28


class Bar(NamedTuple):
    title: str
    done: int
    total: int
    # A line below the bar.
    note: str = ""
    is_bytes: bool = False
    has_trouble: bool = False
    has_ended: bool = False


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


class Bars:
    """Draws a set of bars. Unless `stay` is set, they appear after a moment and vanish at the end."""

    def __init__(self, stream: TextIO | None, *, stay: bool = False) -> None:
        self._stream = stream if is_terminal(stream) else None
        self._stay = stay
        self._draw_at = time.monotonic() + (0 if stay else QUIET_AT_FIRST_S)
        # When each bar was first drawn, and how far it was then.
        self._starts: dict[object, tuple[float, int]] = {}
        self._live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    @property
    def is_due(self) -> bool:
        return self._stream is not None and (self._stay or time.monotonic() >= self._draw_at)

    def draw(self, bars: dict[object, Bar]) -> None:
        """Redraw the bars if that is due. A bar's rate is its average since its key first appeared."""
        if not self.is_due:
            return
        now = time.monotonic()
        self._draw_at = now + _REDRAW_S
        self._starts = {key: self._starts.get(key, (now, bar.done)) for key, bar in bars.items()}
        paces = [pace(bar, now - self._starts[key][0], self._starts[key][1]) for key, bar in bars.items()]
        self._started().update(_picture(list(bars.values()), paces), refresh=True)

    def _started(self) -> Live:
        if self._live is None:
            from rich.console import Console
            from rich.live import Live

            console = Console(file=self._stream)
            self._live = Live(
                console=console, auto_refresh=False, transient=not self._stay, redirect_stdout=False
            )
            self._live.start()
        return self._live


def pace(bar: Bar, elapsed_s: float, done_before: int) -> str:
    """Return text such as `2.5/s, 0:01:20 left`, or "" while there is no progress."""
    if bar.has_ended or elapsed_s <= 0 or bar.done <= done_before:
        return ""
    rate = (bar.done - done_before) / elapsed_s
    minutes, seconds = divmod(round(max(0, bar.total - bar.done) / rate), 60)
    left = f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left"
    if bar.is_bytes:
        return f"{show_bytes(rate)}/s, {left}"
    unit, unit_s = ("s", 1) if rate >= 1 else ("min", 60) if rate * 60 >= 1 else ("h", 3600)
    return f"{rate * unit_s:,.1f}/{unit}, {left}"


def show_bytes(size: float) -> str:
    return f"{size / 2**30:,.2f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def _picture(bars: list[Bar], paces: list[str]) -> RenderableType:
    from rich.cells import cell_len
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    titles = [printable(bar.title) for bar in bars]
    counts = [
        "/".join(map(show_bytes if bar.is_bytes else "{:,}".format, (bar.done, bar.total))) for bar in bars
    ]
    title_width, count_width, pace_width = (
        max(map(cell_len, each), default=0) for each in (titles, counts, paces)
    )
    lines: list[RenderableType] = []
    for bar, title, count, its_pace in zip(bars, titles, counts, paces, strict=True):
        row = Table.grid(padding=(0, 1), expand=True)
        row.add_column(width=min(title_width, _MAX_TITLE), no_wrap=True)
        row.add_column(ratio=1)
        row.add_column(width=count_width + pace_width + 2, no_wrap=True)
        colour = "red" if bar.has_trouble else "green"
        drawn = ProgressBar(max(bar.total, 1), bar.done, complete_style=colour, finished_style=colour)
        # Users' words are wrapped in Text, so that rich never reads them as markup.
        row.add_row(Text(title), drawn, Text(f"{count:>{count_width}}  {its_pace}"))
        lines.append(row)
        if bar.note:
            lines.append(Text(f"  {printable(bar.note)}", style="dim", no_wrap=True, overflow="ellipsis"))
    return Group(*lines)
