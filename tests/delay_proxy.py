"""A loopback proxy that stands for a long wire: every byte arrives late, and none waits for another's answer."""

import contextlib
import queue
import socket
import socketserver
import threading
import time


class DelayProxy(socketserver.ThreadingTCPServer):
    """Leads from `port` to `target`, with half of `round_trip` seconds each way. Clearing `open` stalls it."""

    daemon_threads = True

    def __init__(self, target, round_trip=0.0):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.round_trip, self.port = target, round_trip, self.server_address[1]
        self.open = threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            replies = threading.Thread(target=self._relay, args=(server, client), daemon=True)
            replies.start()
            self._relay(client, server)
            replies.join()

    def _relay(self, source, sink):
        wire = queue.SimpleQueue()

        def receive():
            with contextlib.suppress(OSError):  # The other side hung up.
                while data := source.recv(1 << 20):
                    wire.put((time.monotonic() + self.round_trip / 2, data))
            wire.put(None)

        threading.Thread(target=receive, daemon=True).start()
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for due, data in iter(wire.get, None):
                if (wait := due - time.monotonic()) > 0:
                    time.sleep(wait)
                self.open.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
