"""spark-ml-data inspect"""

import argparse
import json

from spark_ml_data.cli import dataset
from spark_ml_data.reports.overview import overview
from spark_ml_data.reports.overview_text import overview_text


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show a table's schema and, for each source, its rows, the share of them that has each field, its "
        "resolutions and its class counts. No pixel is decoded, and Spark is not needed."
    )
    parser.epilog = "example: spark-ml-data inspect data/stereo --json"
    dataset.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with every source and class")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    report = overview(dataset.opened(arguments))
    print(json.dumps(report, indent=2) if arguments.json else overview_text(report))
