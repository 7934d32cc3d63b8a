"""Writes docs/reference/ from the code, and the chart from its table."""

from manual.chart import CHART, rates_chart
from manual.pages import DOCS, ROOT
from manual.reference import reference_pages

for name, text in reference_pages().items():
    path = DOCS / "reference" / name
    path.write_text(text, encoding="utf-8", newline="\n")
    print(f"Wrote {path.relative_to(ROOT)}")
CHART.write_text(rates_chart(), encoding="utf-8", newline="\n")
print(f"Wrote {CHART.relative_to(ROOT)}")
