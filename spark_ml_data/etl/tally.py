"""What encoding tasks saw, small enough to send to the driver and add up there."""

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spark_ml_data.schema.facts import with_seen
from spark_ml_data.schema.fields import Field

if TYPE_CHECKING:
    from spark_ml_data.sources.encodings import Encoded

Size = tuple[int, ...]


@dataclass
class Seen:
    """The cells of one field."""

    count: int = 0
    nbytes: int = 0
    sizes: list[Size] = dataclasses.field(default_factory=list)
    """The smallest and the largest, or the only one."""
    dtypes: list[str] = dataclasses.field(default_factory=list)

    def add(self, count: int, nbytes: int, sizes: Iterable[Iterable[int]], dtypes: Iterable[str]) -> None:
        self.count += count
        self.nbytes += nbytes
        ordered = sorted({*self.sizes, *map(tuple, sizes)}, key=lambda size: (size[0] * size[-1], size))
        self.sizes = ordered[:1] + ordered[1:][-1:]
        self.dtypes = sorted({*self.dtypes, *dtypes})


class Tally:
    def __init__(self) -> None:
        self.rows: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.reasons: dict[str, str] = {}
        """By id, for the skipped samples that are listed."""
        self.seen: dict[str, dict[str, Seen]] = defaultdict(lambda: defaultdict(Seen))
        """By source, then by field."""

    def add_row(self, source: str, cells: Mapping[str, "Encoded"]) -> None:
        self.rows[source] += 1
        for name, cell in cells.items():
            self.seen[source][name].add(1, len(cell.cell), [cell.size], [cell.dtype])

    def add_skipped(self, source: str, row_id: str, reason: str, listed: int) -> None:
        self.skipped[source] += 1
        if len(self.reasons) < listed:
            self.reasons[row_id] = reason

    def with_facts(self, fields: Mapping[str, Field]) -> dict[str, Field]:
        facts = {}
        for name, field in fields.items():
            seen = [by_field[name] for by_field in self.seen.values() if name in by_field]
            sizes = [size for one in seen for size in one.sizes]
            facts[name] = with_seen(field, sizes, [dtype for one in seen for dtype in one.dtypes])
        return facts

    def to_json(self) -> str:
        return json.dumps([self.rows, self.skipped, self.reasons, self.seen], default=dataclasses.asdict)

    @classmethod
    def from_reports(cls, reports: Iterable[str]) -> "Tally":
        total = cls()
        for rows, skipped, reasons, seen in map(json.loads, reports):
            total.rows.update(rows)
            total.skipped.update(skipped)
            total.reasons.update(reasons)
            for source, by_field in seen.items():
                for name, values in by_field.items():
                    total.seen[source][name].add(**values)
        return total
