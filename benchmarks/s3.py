"""Image throughput from a real S3 server on loopback, with and without a delay on each request."""

import contextlib
import socket
import socketserver
import tempfile
import threading
import time
from collections.abc import Iterator

import pyarrow.fs as pafs

from benchmarks import stereo
from benchmarks.harness import DATA, at_least, call, show
from tests.s3_server import S3, s3_server

DELAY = 0.030


def _relay(source: socket.socket, sink: socket.socket, delay: float) -> None:
    buffer = memoryview(bytearray(2**20))
    with contextlib.suppress(OSError):  # The other side hung up.
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := source.recv_into(buffer):
            if delay:
                time.sleep(delay)
            sink.sendall(buffer[:size])
        sink.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def delaying_proxy(port: int, delay: float) -> Iterator[int]:
    """Yields a port that leads to `port`. A read request is one small write, so each is held back once."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server:
                replies = threading.Thread(target=_relay, args=(server, self.request, 0), daemon=True)
                replies.start()
                _relay(self.request, server, delay)
                replies.join()

    class Proxy(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 256

    with Proxy(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


def latency(repeats: int) -> None:
    """The crops from S3, with 30 ms added to each request and with none."""
    table, results = stereo.table(), []
    with tempfile.TemporaryDirectory(dir=DATA) as folder, s3_server(folder) as s3:
        pafs.copy_files(str(table), f"{s3.bucket}/stereo", destination_filesystem=s3.filesystem)
        for delay in (0, DELAY):
            with delaying_proxy(s3.port, delay) as port:
                place = {"table": f"s3://{s3.bucket}/stereo", "storage_options": S3(port).storage_options}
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
