"""A loopback relay to Redis that holds or cuts the connection of a command naming a chosen key."""

import contextlib
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, redis_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.redis_port = redis_port
        self.trigger = None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def url(self, database):
        return f"redis://127.0.0.1:{self.server_address[1]}/{database}"

    @contextlib.contextmanager
    def stalling(self, key, *, cut=False):
        """Yields an event that is set once a command has been caught."""
        self.cut, self.caught, self.released = cut, threading.Event(), threading.Event()
        self.trigger = key.encode()
        try:
            yield self.caught
        finally:
            self.trigger = None
            self.released.set()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with socket.create_connection(("127.0.0.1", relay.redis_port)) as redis:
            threading.Thread(target=self.pass_back, args=[redis], daemon=True).start()
            with contextlib.suppress(OSError):
                while data := self.request.recv(1 << 20):
                    if (trigger := relay.trigger) and trigger in data:
                        relay.caught.set()
                        if relay.cut:
                            break
                        relay.released.wait()
                    redis.sendall(data)
                redis.shutdown(socket.SHUT_RDWR)

    def pass_back(self, redis):
        with contextlib.suppress(OSError):
            while data := redis.recv(1 << 20):
                self.request.sendall(data)
