"""The spark-ml-data command."""

import argparse
import sys
from collections.abc import Sequence

from spark_ml_data.cli import cache, ingest


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="spark-ml-data", description="From Spark to distributed training.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    ingest.add_to(commands.add_parser("ingest", help="turn folders of files into one table"))
    cache.add_to(commands.add_parser("cache", help="list or prune the caches of make_converter"))
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        if getattr(arguments, "verbose", False):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
