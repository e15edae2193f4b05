"""The table that ingest ends with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from spark_ml_data.etl.tally import Seen, Tally
from spark_ml_data.sources.config import Config

if TYPE_CHECKING:
    from spark_ml_data.etl.samples import Count


def summarise(config: Config, counts: Sequence["Count"], tally: Tally) -> str:
    table = [["source", "rows", *config.fields, "height x width", "files", "stored", "unpaired", "skipped"]]
    notes = []
    everything = {name: Seen() for name in config.fields}
    for source, count in zip(config.sources, counts, strict=True):
        name, seen = source.name, tally.seen[source.name]
        table.append(_line(name, tally.rows[name], [seen[field] for field in config.fields], [count]))
        table[-1].append(f"{tally.skipped[name]:,}")
        for field, total in everything.items():
            total.add(**vars(seen[field]))
        if count.known:
            notes.append(f"{name}: {count.known:,} samples were in the table already.")
        if count.unpaired:
            notes.append(
                f"{name}: {count.unpaired:,} unpaired, such as {count.first_unpaired}, "
                f"which belongs to no {source.files[0].pattern.text!r}."
            )
    table.append([*_line("total", tally.rows.total(), list(everything.values()), counts), f"{tally.skipped.total():,}"])

    for row_id, reason in sorted(tally.reasons.items()):
        notes.append(f"Skipped {row_id}: {reason.partition(': ')[2]}")
    if unlisted := tally.skipped.total() - len(tally.reasons):
        notes.append(f"Skipped {unlisted:,} more.")
    return "\n".join([columns(table), *notes])


def _line(name: str, rows: int, fields: Sequence[Seen], counts: Sequence["Count"]) -> list[str]:
    cells = Seen()
    for seen in fields:
        cells.add(**vars(seen))
    return [
        name,
        f"{rows:,}",
        *(_share(seen.count, rows) for seen in fields),
        " to ".join(f"{height}x{width}" for height, width in cells.sizes) or "-",
        byte_count(sum(count.nbytes for count in counts)),
        byte_count(cells.nbytes),
        f"{sum(count.unpaired for count in counts):,}",
    ]


def _share(part: int, whole: int) -> str:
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
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table)
