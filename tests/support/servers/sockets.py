"""A threaded HTTP server on loopback that a test can make misbehave."""

import contextlib
import json
import selectors
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import free_port


class HttpRequest:
    """One request as it arrived, and the means to answer it."""

    def __init__(self, handler):
        self.verb = handler.command
        self.path = handler.path
        self.headers = handler.headers  # names match in any case; a missing one is None
        self.body = handler.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.socket = handler.connection
        self.answered = False
        self.streaming = False

    def _send_head(self, status, headers):
        self.answered = True
        lines = [f"HTTP/1.1 {status} Scripted", *(f"{k}: {v}" for k, v in headers.items())]
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode())

    def send(self, status=200, body=b"", headers=None):
        """Send a whole response. A body that is not bytes goes as JSON."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        self._send_head(status, usual | (headers or {}))
        self.socket.sendall(body)

    def write(self, chunk, headers=None):
        """Send bytes of a streamed response, which is an event stream unless `headers` differ."""
        if not self.streaming:
            self.streaming = True
            usual = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
            self._send_head(200, usual | (headers or {}))
        self.socket.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def drop(self):
        """Close the connection wherever the response has got to."""
        self.answered, self.streaming = True, False
        self.socket.shutdown(socket.SHUT_RDWR)

    def has_hung_up(self, timeout=0):
        with selectors.DefaultSelector() as selector:
            selector.register(self.socket, selectors.EVENT_READ)
            return bool(selector.select(timeout))

    def hang(self, timeout=60):
        """Say nothing more until the peer hangs up; return whether it did."""
        hung_up = self.has_hung_up(timeout)
        with contextlib.suppress(OSError):
            self.drop()
        return hung_up


class LoopbackServer:
    """Calls `handle(request)` on a thread for each request, and keeps them all in `requests`.

    `tls` is a server-side `ssl.SSLContext`. `stop()` and `start()` stage an outage.
    """

    request_class = HttpRequest

    def __init__(self, handle=None, *, tls=None):
        self.handle = handle or self.handle
        self.tls = tls
        self.port = free_port()
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.requests = []
        self._listener = None

    def start(self):
        self._listener = listener = _Listener(("127.0.0.1", self.port), _Handler)
        listener.owner, listener.connections = self, set()
        threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
        return self

    def stop(self):
        listener, self._listener = self._listener, None
        if listener:
            with contextlib.suppress(OSError):  # wakes the thread, where the system allows it
                listener.socket.shutdown(socket.SHUT_RDWR)
            listener.shutdown()
            listener.server_close()
            for connection in list(listener.connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def finish_request(self, connection, address):
        with contextlib.suppress(OSError):  # peers hang up and refuse certificates on purpose
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self.owner.tls:
                connection = self.owner.tls.wrap_socket(connection, server_side=True)
            self.connections.add(connection)
            with connection:
                super().finish_request(connection, address)
        self.connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        owner = self.server.owner
        request = owner.request_class(self)
        owner.requests.append(request)
        owner.handle(request)
        if request.streaming:
            request.write(b"")

    do_GET = do_POST = do_PUT = do_DELETE = do_CONNECT = serve
