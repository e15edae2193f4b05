"""The spark-ml-data command."""

import argparse
import sys
from collections.abc import Sequence

from spark_ml_data.cli import cache, cassandra, ingest, init, inspect, preview, verify, write_recordio
from spark_ml_data.text import printable

_COMMANDS = {
    "init": (init, "draft a config by recognising the datasets in a folder"),
    "ingest": (ingest, "turn folders of files into one table"),
    "inspect": (inspect, "show a table's schema, sources, label coverage and classes"),
    "preview": (preview, "draw a contact sheet of each source"),
    "verify": (verify, "decode every cell and list the damaged rows"),
    "cache": (cache, "list or prune the caches of make_converter"),
    "write-cassandra": (cassandra, "write a table or a config's sources to Cassandra"),
    "write-recordio": (write_recordio, "write a table as numbered RecordIO files"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="spark-ml-data", description="From Spark to distributed training.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, text) in _COMMANDS.items():
        module.add_to(commands.add_parser(name, help=text))
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        if getattr(arguments, "verbose", False):
            raise
        print(*map(printable, f"error: {error}".split("\n")), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
