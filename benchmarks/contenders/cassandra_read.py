"""Undecoded images and their labels from Cassandra. Connecting and listing the ids are not timed."""

import random
from collections.abc import Generator
from typing import Any

import spark_ml_data as smd
from benchmarks.contenders.timing import Batch, race

BATCH_SIZE = 256


def _describe(batch: Batch) -> list[int]:
    return [len(batch["label"]), *set(map(len, batch["data"]))]


def ours(table: str, metadata_table: str, connection: dict[str, Any], repeats: int) -> dict[str, Any]:
    converter = smd.open_cassandra(table, metadata_table=metadata_table, **connection)

    def epoch() -> Generator[Batch, None, None]:
        with converter.dataloader(BATCH_SIZE, framework="numpy") as loader:
            yield from loader

    return race(epoch, [{}], key="data", repeats=repeats, describe=_describe)


def driver(table: str, metadata_table: str, connection: dict[str, Any], batches: int) -> dict[str, Any]:
    """The driver at its best: the whole batch in flight, tuples for rows, and no checksums or compression."""
    from cassandra.auth import PlainTextAuthProvider
    from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
    from cassandra.concurrent import execute_concurrent_with_args
    from cassandra.query import tuple_factory

    with Cluster(
        connection["hosts"],
        connection["port"],
        protocol_version=4,
        compression=False,
        auth_provider=PlainTextAuthProvider(connection["username"], connection["password"]),
        execution_profiles={EXEC_PROFILE_DEFAULT: ExecutionProfile(row_factory=tuple_factory, request_timeout=60)},
    ) as cluster:
        session = cluster.connect()
        ids = list(session.execute(f"SELECT id FROM {metadata_table}"))
        select = session.prepare(f"SELECT label, data FROM {table} WHERE id = ?")

        def epoch() -> Generator[Batch, None, None]:
            random.shuffle(ids)
            for start in range(0, batches * BATCH_SIZE, BATCH_SIZE):
                results = execute_concurrent_with_args(session, select, ids[start : start + BATCH_SIZE], BATCH_SIZE)
                labels, files = zip(*(rows.one() for _, rows in results), strict=True)
                yield {"label": labels, "data": files}

        return race(epoch, [{}], key="data", repeats=1, describe=_describe)
