"""Counts, sizes and tables as they are shown to people."""

from collections.abc import Sequence


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"


def printable(text: str) -> str:
    """Names come from the data, and a terminal obeys the control characters in them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def share(part: int, whole: int) -> str:
    """Never rounds a gap up to 100%, or a few labels down to none."""
    if not part:
        return "-"
    return f"{100 * part // whole}%" if 100 * part >= whole else "<1%"


def byte_count(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def columns(table: Sequence[Sequence[str]]) -> str:
    """The first column is set left and the rest right."""
    table = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table)
