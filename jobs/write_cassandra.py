"""spark-submit jobs/write_cassandra.py INPUT --table KEYSPACE.NAME --hosts HOST; see docs/cassandra.md."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # In a checkout the package need not be installed: it is found here, and ships itself to the executors.
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from spark_ml_data.cli.main import main

    sys.exit(main(["write-cassandra", *sys.argv[1:]]))
