"""A loopback proxy in front of the S3 server that does wrong on request."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.s3_server import S3

ERRORS = {"broken": (500, "InternalError"), "busy": (503, "ServiceUnavailable"), "throttled": (503, "SlowDown")}
FAULTS = (*ERRORS, "refused", "cut", "unanswered")
"""`refused` hangs up in the middle of the request. The last two let it take effect, and give half or no answer."""


class FaultyProxy(ThreadingHTTPServer):
    """`fault(request)` is asked about each request, and gives one of FAULTS or None."""

    request_queue_size = 64

    def __init__(self, s3):
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, self.s3 = s3.port, S3(self.server_port, s3.bucket)
        self.options, self.requests, self.fault = self.s3.storage_options, [], lambda request: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # The client was killed.
            super().handle()

    def relay(self):
        fault = self.server.fault(self)
        self.server.requests.append((self.command, self.path))
        self.close_connection |= fault is not None
        if fault == "refused":
            return
        sent = self.read_body()
        if fault in ERRORS:
            status, code = ERRORS[fault]
            body = f"<Error><Code>{code}</Code><Message>Try again.</Message></Error>".encode()
            headers = [("Content-Type", "application/xml"), ("Connection", "close")]
        else:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
                upstream.request(self.command, self.path, sent or None, dict(self.headers))
                reply = upstream.getresponse()
                status, headers, body = reply.status, dict(reply.getheaders()).items(), reply.read()
        if fault == "unanswered" or (fault == "cut" and not body):
            return
        self.send_response_only(status)
        for name, value in {"Content-Length": str(len(body)), **dict(headers)}.items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self):
        """As it was sent, chunk sizes and all."""
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int((line := self.rfile.readline()).partition(b";")[0] or b"0", 16):
            body += line + self.rfile.read(size + 2)
        return body + line + self.rfile.readline()

    def log_message(self, *_):
        pass
