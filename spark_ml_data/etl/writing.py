"""Writing any DataFrame as a table."""

import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_ml_data.etl import layout
from spark_ml_data.etl.columns import column, leaves, list_depth, storable
from spark_ml_data.etl.failures import unwrapped
from spark_ml_data.etl.kinds import carriers, find_kinds, with_checked_names
from spark_ml_data.etl.plans import explained
from spark_ml_data.etl.recoding import Recoding, recode
from spark_ml_data.etl.settings import TIME_SETTINGS, overridden
from spark_ml_data.etl.shapes import shape_summary, with_shapes
from spark_ml_data.etl.shipping import ship
from spark_ml_data.etl.tally import Tally
from spark_ml_data.etl.targets import Target, open_target
from spark_ml_data.etl.tasks import REPORT
from spark_ml_data.etl.versions import batch_limits, is_frame, measured, writer_options
from spark_ml_data.schema.fields import METADATA_KEY, PIXEL_KINDS, Field, checksum_column
from spark_ml_data.stores.census import Census, Counts
from spark_ml_data.stores.locations import Location

_COSTLY_TO_COUNT = re.compile(r"Join|Aggregate|Window|Python|Pandas|Arrow|MapPartitions|JDBC|UDF")


def as_frame(frame: DataFrame | str) -> DataFrame:
    if isinstance(frame, str):
        if "/" in frame and "`" not in frame:
            raise ValueError(f"{frame!r} is a path, not a table's name. Open it with open_dataset, or with spark.read.")
        return SparkSession.active().table(frame)
    if not is_frame(frame):
        raise TypeError(
            f"expected a Spark DataFrame or a table's name, not {type(frame).__module__}.{type(frame).__name__}. "
            "spark.createDataFrame makes one."
        )
    if frame.isStreaming:
        raise ValueError("the DataFrame is a stream, which has no end. Read its source with spark.read.")
    return frame


@unwrapped()
def write_frame(
    frame: DataFrame,
    output: Location,
    *,
    format: str,
    mode: str,
    source_column: str | None,
    fields: Mapping[str, Field],
) -> None:
    spark = frame.sparkSession
    frame = storable(frame)
    with open_target(spark, output, format=format, mode=mode) as target, overridden(spark, TIME_SETTINGS):
        existing = target.existing_fields()
        _refuse_respelled(frame.schema, existing)
        kinds = find_kinds(frame.schema, fields, existing)
        target.check_fields(kinds)
        recorded = target.existing.source_column if target.existing else None
        source_column = settled_source_column(frame.schema, source_column or recorded)
        target.source_column = source_column
        keys = [name for name in (source_column, "id") if name] if "id" in frame.columns else []
        new = _without_known(frame, target, keys) if keys else frame
        if new is None:
            return
        kinds = with_checked_names(new, kinds, existing)
        frame, rows = layout.one_source_a_file(new, source_column) if source_column else (new, _cheap_count(new))
        ready = frozenset(carriers(frame.schema)) - set(fields)
        facts, census = write_rows(frame, target.write, kinds, ready=ready, rows=rows, source_column=source_column)
        target.commit(facts, source_column=source_column, unique="id" if keys else None, census=census)


def _refuse_respelled(schema: T.StructType, existing: Mapping[str, Field | None]) -> None:
    """Spark would take the two for one column, and a loader for two."""
    spellings = {name.lower(): name for name in existing}
    for key, _, _ in leaves(schema):
        if (known := spellings.get(key.lower(), key)) != key:
            raise ValueError(f"the table has the column {known!r}, and the new rows have {key!r}. Rename it to match.")


def settled_source_column(schema: T.StructType, name: str | None) -> str | None:
    if name is None:
        # Rows of an ingested table keep their sources when they come back.
        return "source" if {"source", "id"} <= set(schema.names) and carriers(schema) else None
    if name not in schema.names:
        raise ValueError(f"source_column is {name!r}, which is not a column. Columns: {', '.join(schema.names)}.")
    if not isinstance(schema[name].dataType, T.StringType | T.IntegralType | T.BooleanType | T.DateType):
        raise ValueError(
            f"source_column {name!r} is {schema[name].dataType.simpleString()}. Name a column of text or whole numbers."
        )
    return name


def _without_known(frame: DataFrame, target: Target, keys: list[str]) -> DataFrame | None:
    """The rows that the table lacks, or None if it has them all."""
    existing = target.existing_keys(keys)
    if existing is None:
        return frame
    for key in keys:
        ours, theirs = frame.schema[key].dataType, existing.schema[key].dataType
        if isinstance(ours, T.StringType) != isinstance(theirs, T.StringType):
            raise ValueError(
                f"column {key!r} is {theirs.simpleString()} in the table and {ours.simpleString()} in the new rows. "
                "Cast the column to the table's type."
            )
    # A broadcast would take every id through the driver.
    existing = existing.hint("shuffle_hash")
    known = frame.join(existing, keys, "left_semi").count()
    if not known:
        return frame
    warnings.warn(
        f"{known:,} rows were not appended, as the table has their {' and '.join(keys)} already.", stacklevel=5
    )
    new = frame.join(existing, keys, "left_anti").select(*map(column, frame.columns))
    return None if new.isEmpty() else new


def _cheap_count(frame: DataFrame) -> int | None:
    """The rows of a small table, where finding that out does not repeat much of the query."""
    bare = frame.select(F.lit(0)).limit(layout.SMALL_TABLE_ROWS)
    if _COSTLY_TO_COUNT.search(explained(bare, "simple")):
        return None
    rows = bare.count()
    return rows if rows < layout.SMALL_TABLE_ROWS else None


def write_rows(
    frame: DataFrame,
    write: Callable[[DataFrame, Mapping[str, str]], None],
    kinds: dict[str, Field],
    *,
    ready: frozenset[str],
    rows: int | None,
    source_column: str | None,
) -> tuple[dict[str, Field | None], Census]:
    """Gives `write` the rows, with their cells encoded, and Parquet's options. Returns what it saw of them."""
    pixels = {name: field for name, field in kinds.items() if field.kind in PIXEL_KINDS and name in frame.columns}
    limits = batch_limits(frame)
    if pixels:
        frame = _recoded(frame, pixels, ready, source_column)
    lists = [(key, values, part.dataType) for key, values, part in leaves(frame.schema) if list_depth(part.dataType)]
    measures = [shape_summary(values, type) for _, values, type in lists]  # type: ignore[arg-type]
    measures += [F.collect_list(REPORT)] * bool(pixels)
    with overridden(frame.sparkSession, limits), measured(frame, measures) as seen:
        frame = seen.rows.drop(REPORT) if pixels else seen.rows
        for name in kinds.keys() & set(frame.columns):
            frame = frame.withMetadata(name, {**frame.schema[name].metadata, METADATA_KEY: kinds[name].to_metadata()})
        write(frame, writer_options(frame, layout.frame_options(frame.schema, rows)))

    found = seen.values
    facts: dict[str, Field | None] = dict(kinds)
    facts |= {key: with_shapes(kinds.get(key), summary) for (key, _, _), summary in zip(lists, found, strict=False)}
    if not pixels:
        return facts, {}
    tally = Tally.from_reports(found[-1])
    facts |= tally.with_facts(pixels)
    if tally.skipped:
        warnings.warn(
            f"{tally.skipped.total():,} values could not be decoded, and were stored as they are. A loader raises "
            f"at them unless it has on_error='replace'. For one, {min(tally.reasons)}",
            stacklevel=5,
        )
    counted = [name for name in pixels if not tally.skipped[name]]
    return facts, {
        source: {name: Counts(cells[name].count, cells[name].sizes) for name in counted}
        for source, cells in tally.seen.items()
    }


def _recoded(frame: DataFrame, pixels: dict[str, Field], ready: frozenset[str], source_column: str | None) -> DataFrame:
    names = frame.columns
    if REPORT in names:
        raise ValueError(f"the column name {REPORT!r} is reserved in a DataFrame with images. Rename that column.")
    ship(frame.sparkSession)
    # The checksum of a ready cell stays, since it vouches for the cell as it was first written.
    frame = frame.drop(*(checksum_column(name) for name in pixels if name not in ready))
    plain = [name for name, field in pixels.items() if field.codec.is_file]
    checksums = tuple(name for name in plain if checksum_column(name) not in frame.columns)
    label = next((name for name in ("id", "path") if name in names), None)
    result = [
        T.StructField(part.name, T.BinaryType(), part.nullable) if part.name in pixels else part
        for part in frame.schema
    ]
    result += [T.StructField(checksum_column(name), T.LongType()) for name in checksums]
    result.append(T.StructField(REPORT, T.StringType()))
    plan = Recoding(tuple(frame.columns), pixels, ready, checksums, label, source_column)
    # mapInArrow would take a dot in a name for a struct's member.
    numbered = frame.toDF(*(f"c{at}" for at in range(len(plan.columns))))
    return numbered.mapInArrow(partial(recode, plan), T.StructType(result))
