"""Throughput from a real Cassandra on loopback, as the round trip to it grows."""

import tempfile
import uuid

import numpy as np

from benchmarks.contenders.cassandra_read import BATCH_SIZE
from benchmarks.harness import DATA, at_least, call, require_same, show
from tests.cassandra_server import KEYSPACE, Cassandra, cassandra_server
from tests.delay_proxy import DelayProxy

IMAGE_BYTES = 110_000
ROWS = 24 * BATCH_SIZE
"""More than one shuffle window."""
PEER_BATCHES = 8
ROUND_TRIPS_MS = (0, 10, 50, 100)
TARGETS = {50: 0.8}
TABLES = {"table": f"{KEYSPACE}.data", "metadata_table": f"{KEYSPACE}.metadata"}


def _fill(server: Cassandra) -> None:
    """The plugin's two tables. Random bytes stand for JPEG files, which nobody decodes here."""
    from cassandra.concurrent import execute_concurrent_with_args

    rng = np.random.default_rng(0)
    keys = [(uuid.UUID(bytes=rng.bytes(16), version=4), number % 1000) for number in range(ROWS)]
    data, metadata = TABLES.values()
    with server.session() as session:
        plain = "compression = {'enabled': false}"
        session.execute(f"CREATE TABLE {data} (id uuid PRIMARY KEY, label int, data blob) WITH {plain}")
        session.execute(f"CREATE TABLE {metadata} (id uuid PRIMARY KEY, label int)")
        insert = session.prepare(f"INSERT INTO {data} (id, label, data) VALUES (?, ?, ?)")
        for key in keys:
            session.execute(insert, (*key, rng.bytes(IMAGE_BYTES)))
        execute_concurrent_with_args(
            session, session.prepare(f"INSERT INTO {metadata} (id, label) VALUES (?, ?)"), keys
        )


def latency(repeats: int) -> None:
    """110 kB images from Cassandra at round trips of 0 to 100 ms, beside the driver's execute_concurrent."""
    DATA.mkdir(parents=True, exist_ok=True)
    results = {}
    with tempfile.TemporaryDirectory(dir=DATA) as folder, cassandra_server(folder, heap="1g", optimised=True) as server:
        _fill(server)
        # A server that has not compiled its code yet would make the first round trip look slow, and the others good.
        call("cassandra_read.ours", **TABLES, connection=server.plain, repeats=4)
        for delay in ROUND_TRIPS_MS:
            with DelayProxy(server.port, delay / 1000) as proxy:
                place = {**TABLES, "connection": server.plain | {"port": proxy.port}}
                ours = call("cassandra_read.ours", **place, repeats=repeats)
                peer = call("cassandra_read.driver", **place, batches=PEER_BATCHES)
            require_same("execute_concurrent", peer["batch"], ours["batch"])
            results[delay] = ours["rate"], peer["rate"]
    rows = [
        [
            f"{delay} ms",
            f"{ours:,.0f}",
            *at_least(ours / results[0][0], TARGETS.get(delay)),
            f"{peer:,.0f}",
            f"{ours / peer:.2f}x",
        ]
        for delay, (ours, peer) in results.items()
    ]
    header = ["round trip", "our rows/s", "against none", "target", "execute_concurrent's rows/s", "ours against it"]
    show(f"Undecoded 110 kB images from Cassandra, in batches of {BATCH_SIZE}, through a proxy", header, rows)
