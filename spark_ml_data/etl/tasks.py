"""What executors run for ingest: list, pair and encode. Each takes and gives Arrow batches."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from spark_ml_data.etl.failures import reported
from spark_ml_data.etl.tally import Tally
from spark_ml_data.schema.cells import checksum
from spark_ml_data.schema.fields import Codec, checksum_column
from spark_ml_data.sources.config import Config, Source
from spark_ml_data.sources.listing import Match, list_files
from spark_ml_data.sources.pairing import Sample, pair, shared_names
from spark_ml_data.sources.reading import read_sample

Batches = Iterable[pa.RecordBatch]

MATCHES = pa.schema(
    {
        "source": pa.int32(),
        "key": pa.string(),
        "file": pa.int32(),
        "path": pa.string(),
        "size": pa.int64(),
        "names": pa.string(),
    }
)
SAMPLES = pa.schema(
    {
        "source": pa.int32(),
        "id": pa.string(),
        "paths": pa.list_(pa.string()),
        "size": pa.int64(),
        "names": pa.string(),
        "problem": pa.string(),
    }
)
"""A row with no id is an unpaired file."""
REPORT = "_report"
"""Null in rows of data. Each task ends with one extra row, which holds its Tally here."""

_PATHS_PER_BATCH = 8192
_BYTES_PER_BATCH = 4 << 20
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


def table_schema(config: Config) -> pa.Schema:
    """Cells get no statistics, so `required` is the only proof that a field has no null."""
    always = set(config.fields)
    for source in config.sources:
        always &= {file.field for file in source.files if not file.optional}
    columns = [pa.field("source", pa.string(), nullable=False), pa.field("id", pa.string(), nullable=False)]
    columns += [pa.field(name, _TYPES[kind]) for name, kind in config.columns.items()]
    for name, field in config.fields.items():
        columns.append(pa.field(name, pa.binary(), nullable=name not in always))
        if field.codec != Codec.TILES:
            columns.append(pa.field(checksum_column(name), pa.int64()))
    return pa.schema(columns)


def list_shares(config: Config, batches: Batches) -> Iterator[pa.RecordBatch]:
    shares = {share for batch in batches for share in batch.column(0).to_pylist()}

    def rows() -> Iterator[Sequence[Any]]:
        for index, source in enumerate(config.sources):
            shared = shared_names(source)
            for file, path, size, names in list_files(source, shares):
                yield index, "/".join(names[name] for name in shared), file, path, size, json.dumps(names)

    with reported():
        yield from _batched(rows(), MATCHES)


def pair_matches(config: Config, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Takes MATCHES sorted by source and key."""

    def rows() -> Iterator[Sequence[Any]]:
        for (index, _), group in itertools.groupby(_rows(batches), key=lambda row: row[:2]):
            source = config.sources[index]
            matches = (Match(file, path, size, json.loads(names)) for _, _, file, path, size, names in group)
            for item in pair(source, matches):
                if isinstance(item, Sample):
                    row_id = f"{source.name}/{item.paths[0]}"
                    yield index, row_id, item.paths, item.size, json.dumps(item.names), item.problem
                else:
                    paths = [item.path if file == item.file else None for file in range(len(source.files))]
                    yield index, None, paths, 0, None, None

    yield from _batched(rows(), SAMPLES)


def encode_samples(config: Config, skip: bool, listed: int | None, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Takes SAMPLES. Unless `listed` is None, ends with a REPORT that names up to that many skipped samples."""
    schema = table_schema(config)
    if listed is not None:
        schema = schema.append(pa.field(REPORT, pa.string()))
    tally = Tally()
    pending: list[dict[str, Any]] = []
    size = 0
    with reported():
        for index, row_id, paths, _, names, problem in _rows(batches):
            source = config.sources[index]
            try:
                if problem:
                    raise ValueError(problem)
                cells = read_sample(source, paths, config.fields)
            except ValueError as error:
                if not skip:
                    raise
                tally.add_skipped(source.name, row_id, str(error), listed or 0)
                continue
            tally.add_row(source.name, cells)
            pending.append(_row(config, source, row_id, names, {name: cell.cell for name, cell in cells.items()}))
            size += sum(len(cell.cell) for cell in cells.values())
            if size >= _BYTES_PER_BATCH or len(pending) >= _PATHS_PER_BATCH:
                yield pa.RecordBatch.from_pylist(pending, schema)
                pending, size = [], 0
    if listed is not None:
        pending.append({column.name: "" for column in schema if not column.nullable} | {REPORT: tally.to_json()})
    if pending:
        yield pa.RecordBatch.from_pylist(pending, schema)


def _row(config: Config, source: Source, row_id: str, names: str, cells: dict[str, bytes]) -> dict[str, Any]:
    guarded = (name for name in cells if config.fields[name].codec != Codec.TILES)
    checksums = {checksum_column(name): checksum(cells[name]) for name in guarded}
    return {"source": source.name, "id": row_id, **source.tags, **json.loads(names), **cells, **checksums}


def _rows(batches: Batches) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _batched(rows: Iterator[Sequence[Any]], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    while chunk := list(itertools.islice(rows, _PATHS_PER_BATCH)):
        yield pa.record_batch(list(zip(*chunk, strict=True)), schema=schema)


def see_file(path: str, batches: Batches) -> Iterator[pa.RecordBatch]:
    for _ in batches:
        yield pa.record_batch({"seen": [os.path.exists(path)]})
