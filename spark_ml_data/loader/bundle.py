"""Making batches that need no work by row, several at a time.

A thread waits for the GIL after every array operation, for 5 ms if the trainer is busy in Python. So small batches
share each gather, each transposition and each copy to the device.
"""

from collections.abc import Sequence

import numpy as np

from spark_ml_data.loader.assemble import Assembled, Assembler
from spark_ml_data.loader.layout import IS_PADDING
from spark_ml_data.loader.picks import Picks
from spark_ml_data.loader.readahead import Planned
from spark_ml_data.loader.workers import Task

MOST_BYTES = 2 << 20
MOST_STEPS = 32
# Making many more tensors at once than are freed sets off Python's collector, and at last a full pass of 0.15 s.
MOST_ENTRIES = 320


def most_steps(planned: Planned, keys: int) -> int:
    """How many steps a bundle that begins with this one may have."""
    held = [window.held for window in planned.windows]
    # A step would wait for the reads of those after it, and fail with them.
    if not all(rows.complete for rows in held):
        return 1
    row_bytes = max(rows.nbytes / rows.offsets[-1] for rows in held)
    return int(min(MOST_STEPS, MOST_ENTRIES // keys, MOST_BYTES // max(1, row_bytes * planned.rows))) or 1


class Bundle:
    """Steps of equally many rows from the same windows."""

    def __init__(self, assembler: Assembler, steps: Sequence[Planned]) -> None:
        self._assembler, self._steps = assembler, steps
        self.finished = Task(self._make)

    def tasks(self) -> list[Task]:
        return [self.finished]

    def abandon(self) -> None:
        self.finished.cancel()

    def _make(self) -> list[Assembled]:
        assembler, steps = self._assembler, self._steps
        holder, target = assembler.holder, assembler.target
        each = [Picks.of(planned.step, planned.windows) for planned in steps]
        picks, rows = Picks.joined(each), len(each[0])
        picks.need(range(len(picks)))
        with holder.meter.timing("decode_seconds"):
            joined = assembler.gather.joined(picks, len(steps))
            if holder.layout.has_padding_key:
                joined[IS_PADDING] = np.repeat([planned.step.padding for planned in steps], rows)
            columns = {}
            for name, value in target.send(joined).items():
                runs = target.split(value, rows)
                keys = assembler.gather.keys_in(name)
                columns.update({key: runs[index :: len(keys)] for index, key in enumerate(keys)})
            keys = assembler.keys + [IS_PADDING] * holder.layout.has_padding_key
            batches = [dict(zip(keys, values, strict=True)) for values in zip(*map(columns.get, keys), strict=True)]
            sources = len(holder.store.sources)
            return [
                Assembled(batch, own.rows_per_source(sources) * (not planned.step.padding), [])
                for batch, own, planned in zip(batches, each, steps, strict=True)
            ]
