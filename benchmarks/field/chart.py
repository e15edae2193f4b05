"""The README's chart: a panel of bars for each workload."""

import os
from html import escape

from benchmarks.field.entries import COMPACT, WORKLOADS, Result

PANEL, LABELS, BARS, LINE, TOP = 450, 205, 175, 18, 34
# An image cannot see its page's theme, so these colours have a contrast of over 3.5 on both white and near-black.
STYLE = (
    "text{font:12px system-ui,Helvetica,Arial,sans-serif;fill:#767c85}"
    ".title{font-size:13px;font-weight:bold}text.ours{font-weight:bold;fill:#2f78e0}"
    "rect{fill:#8c929b}rect.ours{fill:#2f78e0}rect.large{fill:none;stroke:#8c929b}rect.ours.large{stroke:#2f78e0}"
)


def _is_large(result: Result) -> bool:
    return result["size"] > COMPACT * result["source_size"]


def _bars(results: list[Result]) -> list[Result]:
    """Fastest first, each loader at its best: once on compact data, and again if it does better on larger."""
    ran = [result for result in results if result["role"] != "yardstick" and "failure" not in result]
    bars: list[Result] = []
    for result in sorted(ran, key=lambda result: -result["warm"]["rate"]):
        faster = [bar for bar in bars if bar["name"] == result["name"]]
        if result["format"] == "source files" or all(_is_large(bar) > _is_large(result) for bar in faster):
            bars.append(result)
    return bars


def _short(rate: float) -> str:
    return f"{rate / 1e6:.1f}M" if rate >= 1e6 else f"{rate / 1e3:.0f}k" if rate >= 1e4 else f"{rate:,.0f}"


def _panel(title: str, bars: list[Result], x: int, y: int) -> list[str]:
    parts = [f'<text class="title" x="{x + 8}" y="{y + 18}">{escape(title)}</text>']
    for number, bar in enumerate(bars):
        top, rate = y + TOP + number * LINE, bar["warm"]["rate"]
        width = max(1.0, BARS * rate / bars[0]["warm"]["rate"])
        kind = bar["role"] + " large" * _is_large(bar)
        label = bar["name"] if kind == "ours" else f"{bar['name']}, {bar['format'].split(', ')[-1]}"
        parts += [
            f'<text class="{kind}" x="{x + LABELS - 6}" y="{top + 6}" text-anchor="end">{escape(label)}</text>',
            f'<rect class="{kind}" x="{x + LABELS}" y="{top - 4}" width="{width:.1f}" height="12"/>',
            f'<text class="{kind}" x="{x + LABELS + width + 5:.1f}" y="{top + 6}">{_short(rate)}</text>',
        ]
    return parts


def svg(workloads: dict[str, list[Result]]) -> str:
    panels = [(one.title.split(":")[0], _bars(workloads[name])) for name, one in WORKLOADS.items() if name in workloads]
    parts, y = [], 0
    for start in range(0, len(panels), 2):
        for column, (title, bars) in enumerate(row := panels[start : start + 2]):
            parts += _panel(title, bars, column * PANEL, y)
        y += TOP + LINE * max(len(bars) for _, bars in row) + 6
    note = (
        f"Rows a second on {os.cpu_count()} cores, with a warm page cache. Each panel has its own scale. "
        f"A hollow bar's data is over {COMPACT} times the size of the source files."
    )
    size = f'width="{2 * PANEL}" height="{y + 24}" viewBox="0 0 {2 * PANEL} {y + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><title>Rows a second, by loader</title>'
    return "\n".join([head, f"<style>{STYLE}</style>", *parts, f'<text x="8" y="{y + 14}">{note}</text>', "</svg>\n"])
