"""Image throughput from a real S3 server on loopback, with and without a delay on each request."""

import tempfile

import pyarrow.fs as pafs

from benchmarks import stereo
from benchmarks.harness import DATA, at_least, call, show
from tests.delay_proxy import DelayProxy
from tests.s3_server import S3, s3_server

DELAY = 0.030


def latency(repeats: int) -> None:
    """The crops from S3, with 30 ms added to each request and with none."""
    table, results = stereo.table(), []
    with tempfile.TemporaryDirectory(dir=DATA) as folder, s3_server(folder) as s3:
        pafs.copy_files(str(table), f"{s3.bucket}/stereo", destination_filesystem=s3.filesystem)
        for delay in (0, DELAY):
            with DelayProxy(s3.port, delay) as proxy:
                place = {"table": f"s3://{s3.bucket}/stereo", "storage_options": S3(proxy.port).storage_options}
                results.append(call("our_read.remote", **place, crop=stereo.CROP, repeats=repeats))
    rows = [
        [
            f"{delay * 1000:.0f} ms",
            f"{result['opening']:.2f}",
            f"{result['rate']:,.0f}",
            *at_least(result["rate"] / results[0]["rate"], 0.8 if delay else None),
        ]
        for delay, result in zip((0, DELAY), results, strict=True)
    ]
    header = ["added to each request", "s to open, once", "rows/s", "against none", "target"]
    show("The crops from S3, through a proxy", header, rows)
