"""Runs train.py on a Cassandra table. Options that are not listed here are train.py's.

horovodrun -np 2 python jobs/train_cassandra.py KEYSPACE.NAME --hosts HOST --ca-file ca.pem --username NAME
"""

import argparse

import spark_ml_data as smd
import train
from spark_ml_data.cli.cassandra import add_connection, connection_of


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    add_connection(parser)
    options, rest = parser.parse_known_args()

    def open_table(name: str, source_column: str | None) -> tuple[smd.Converter, str | None]:
        table = smd.open_cassandra(name, source_column=source_column, **connection_of(options))
        if source_column is None and "source" in table.schema.names:
            return open_table(name, "source") if len(table.sources) == 1 else (table, "source")
        return table, source_column

    train.main(rest, open_table)


if __name__ == "__main__":
    main()
