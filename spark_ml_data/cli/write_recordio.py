"""spark-ml-data write-recordio"""

import argparse
import importlib.util

import pyarrow.fs as pafs

from spark_ml_data.etl.recordio import COMPRESSIONS, MODES, SUFFIXES, check_options, write_recordio
from spark_ml_data.stores.listing import DELTA_FOLDER, kind_of
from spark_ml_data.stores.locations import locate
from spark_ml_data.stores.recordio.opening import PAYLOADS
from spark_ml_data.stores.snapshot import take_snapshot


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write a Parquet or Delta table as numbered RecordIO files, with Spark."
    parser.add_argument("input", metavar="INPUT", help="path or URL of the table")
    parser.add_argument("--output", required=True, metavar="URL", help="a folder, or a name such as mnist.recordio")
    parser.add_argument("--rows-per-file", required=True, type=int, metavar="N", help="the last file may have fewer")
    parser.add_argument("--format", choices=SUFFIXES, default="paddle", help="default: paddle")
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="only these, in this order (default: all)")
    parser.add_argument("--payload", choices=PAYLOADS, help="default: what suits the columns and the format")
    parser.add_argument("--compression", choices=COMPRESSIONS, help="of Paddle's chunks (default: snappy)")
    parser.add_argument("--mode", choices=MODES, default="error", help="if the files exist (default: error)")
    parser.add_argument("--master", help="Spark's master (default: that of spark-submit, else all local cores)")
    parser.add_argument("--verbose", action="store_true", help="show Spark's log, and an error's stack")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    # A mistake in the arguments should not cost the seconds that Spark takes to start.
    options = {name: getattr(arguments, name) for name in ("rows_per_file", "format", "payload", "mode", "compression")}
    check_options(**options)
    table = locate(arguments.input)
    if (kind := kind_of(table)) == pafs.FileType.NotFound:
        raise FileNotFoundError(f"{table} does not exist. Give a Parquet file or folder, or a Delta table.")
    is_folder = kind == pafs.FileType.Directory
    is_delta = is_folder and kind_of(table / DELTA_FOLDER) == pafs.FileType.Directory
    if importlib.util.find_spec("pyspark") is None:
        raise ModuleNotFoundError("write-recordio needs pyspark. Run: pip install 'spark-ml-data[spark]'")

    from spark_ml_data.etl.columns import column
    from spark_ml_data.etl.session import job_session

    settings = {"spark.app.name": "spark-ml-data write-recordio"}
    if arguments.master:
        settings["spark.master"] = arguments.master
    with job_session(settings, delta=is_delta, s3=table.scheme == "s3", verbose=arguments.verbose) as spark:
        if is_delta:
            frame = spark.read.format("delta").load(table.spark_url)
        else:
            # One of our tables may also hold files of a write that was killed, and appends may have widened it.
            manifest = take_snapshot(table).manifest if is_folder else None
            files = [table / file.path for file in manifest.index.files] if manifest else [table]
            frame = spark.read.option("mergeSchema", "true").parquet(*(file.spark_pattern for file in files))
        for name in arguments.columns or ():
            if name not in frame.columns:
                raise ValueError(f"--columns names {name!r}, which {table} lacks. Columns: {', '.join(frame.columns)}.")
        chosen = frame.select(*map(column, arguments.columns)) if arguments.columns else frame
        written = write_recordio(chosen, arguments.output, **options)
    files_written = -(-len(written) // arguments.rows_per_file)
    print(f"{len(written):,} rows of {', '.join(written.schema.names)} in {files_written:,} file(s): {written.url}")
