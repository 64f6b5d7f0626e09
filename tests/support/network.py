"""A company network on loopback: a certificate authority, a proxy and a stub resolver."""

import selectors
import socket
import ssl
from pathlib import Path

import trustme

from tests.support.servers.sockets import LoopbackServer

STUB_RESOLVER = {"PYTHONPATH": Path(__file__).with_name("stub_resolver")}


class Authority(trustme.CA):
    @property
    def pem(self):
        return self.cert_pem.bytes().decode()

    def server_context(self, name="127.0.0.1", *, clients_from=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.issue_cert(name).configure_cert(context)
        if clients_from:
            clients_from.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def client_identity(self):
        """A certificate and its key, in PEM."""
        issued = self.issue_cert("client.test")
        return issued.cert_chain_pems[0].bytes().decode(), issued.private_key_pem.bytes().decode()


class Proxy(LoopbackServer):
    """Tunnels each CONNECT to that port on loopback, whatever host it names."""

    def hosts(self):
        return {request.path.rpartition(":")[0] for request in self.requests}

    def handle(self, request):
        port = int(request.path.rpartition(":")[2])
        with (
            socket.create_connection(("127.0.0.1", port)) as target,
            selectors.DefaultSelector() as selector,
        ):
            request.socket.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
            selector.register(request.socket, selectors.EVENT_READ, target)
            selector.register(target, selectors.EVENT_READ, request.socket)
            while True:
                for ready, _ in selector.select():
                    if not (chunk := ready.fileobj.recv(65536)):
                        return request.drop()
                    ready.data.sendall(chunk)
