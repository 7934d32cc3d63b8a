"""The chart of docs/performance.md, drawn from that page's table."""

import re

from manual.pages import DOCS

CHART = DOCS / "performance.svg"
_RATES = re.compile(r"beside (\w+) \|[^|]*: ([\d,]+) against ([\d,]+) a second")
_ROW, _LEFT, _LONGEST_BAR = 28, 110, 440


def rates_chart():
    rates = {}
    for peer, ours, theirs in _RATES.findall((DOCS / "performance.md").read_text(encoding="utf-8")):
        rates |= {"pybatchd": int(ours.replace(",", "")), peer: int(theirs.replace(",", ""))}
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{_ROW * (len(rates) + 2)}"'
        ' font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="24" font-weight="bold">/bin/true jobs a second: 8 slots on 2 cores</text>',
    ]
    for place, name in enumerate(sorted(rates, key=rates.get, reverse=True)):
        top, length = 40 + _ROW * place, round(_LONGEST_BAR * rates[name] / max(rates.values()))
        colour = "#1f6feb" if name == "pybatchd" else "#9aa4af"
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 15}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length}" height="20" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 6}" y="{top + 15}">{rates[name]:,}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
