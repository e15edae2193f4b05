"""The ingest job: count the samples, shuffle their paths, encode them, and commit."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from spark_ml_data.etl import layout, samples
from spark_ml_data.etl.progress import showing_progress
from spark_ml_data.etl.settings import as_spark_sees, setting
from spark_ml_data.etl.summary import byte_count, summarise
from spark_ml_data.etl.tally import Tally
from spark_ml_data.etl.targets import Target, open_target
from spark_ml_data.etl.tasks import REPORT
from spark_ml_data.sources.config import Config
from spark_ml_data.sources.listing import why_nothing_matches
from spark_ml_data.stores.locations import Location

_SKIPPED_LISTED = 100_000
_LAZY_PARTITIONS = 200


def run_ingest(spark: SparkSession, config: Config, output: Location, *, format: str, mode: str, skip: bool) -> None:
    config = _as_spark_sees(spark, config)
    with open_target(spark, output, format=format, mode=mode) as target:
        target.check_fields(config.fields)
        print(f"Listing {', '.join(source.name for source in config.sources)}", file=sys.stderr, flush=True)
        found = samples.mark_known(samples.list_samples(spark, config), target.existing_keys(["id"]))
        counts = samples.count_samples(found, config, skip=skip)
        tally = Tally()
        if any(count.samples for count in counts):
            tally = _write(samples.to_write(found), config, counts, target, skip=skip)
        summary = summarise(config, counts, tally)
        if tally.rows:
            target.commit(tally.with_facts(config.fields), source_column="source", unique="id")
        elif not any(count.known for count in counts):
            raise ValueError(f"every sample was skipped, so nothing was written to {output}.\n{summary}")
    print(f"{summary}\nWrote {tally.rows.total():,} rows to {output}", flush=True)


def _write(paths: DataFrame, config: Config, counts: Sequence[samples.Count], target: Target, *, skip: bool) -> Tally:
    files = samples.files_per_source(config, counts)
    total, nbytes = sum(count.samples for count in counts), sum(count.nbytes for count in counts)
    print(f"Encoding {total:,} samples, {byte_count(nbytes)}", file=sys.stderr, flush=True)

    listed = max(1, _SKIPPED_LISTED // sum(files))
    # A write of no rows must not replace a table, and Delta's cannot be taken back.
    is_hopeless = skip and target.commits_on_write and samples.encode(paths, config, skip=True).isEmpty()
    encoded = samples.encode(samples.shuffle_into_files(paths, files), config, skip=skip, listed=listed)
    reports = Observation()
    rows = encoded.observe(reports, F.collect_list(REPORT).alias("all")).where(F.col(REPORT).isNull()).drop(REPORT)
    with showing_progress(paths.sparkSession, sum(files)):
        if is_hopeless:
            rows.write.format("noop").mode("append").save()
        else:
            target.write(rows, layout.parquet_options(layout.block_bytes(nbytes), config.fields))
    return Tally.from_reports(reports.get["all"])


def lazy_rows(spark: SparkSession, config: Config) -> DataFrame:
    config = _as_spark_sees(spark, config)
    # No single task can tell that a pattern matches nothing. The search stops at each pattern's first match.
    for source in config.sources:
        for file in range(len(source.files)):
            if message := why_nothing_matches(source, file):
                raise ValueError(message)
    paths = samples.to_write(samples.mark_known(samples.list_samples(spark, config), None))
    # A stated number stops Spark from merging partitions that look small only because they hold paths.
    stated = setting(spark, "spark.sql.shuffle.partitions") or ""
    partitions = int(stated) if stated.isdigit() else _LAZY_PARTITIONS
    return samples.encode(
        paths.repartition(partitions, "id").sortWithinPartitions(F.xxhash64("id")), config, skip=False
    )


def _as_spark_sees(spark: SparkSession, config: Config) -> Config:
    sources = (replace(source, root=as_spark_sees(spark, source.root)) for source in config.sources)
    return replace(config, sources=tuple(sources))
