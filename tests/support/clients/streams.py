"""An agent's side of a conversation: open streams, and answers to a server's questions."""

import queue
import socket
import threading
from contextlib import contextmanager, suppress

import httpx2

from tests.support.clients.agent import messages
from tests.support.clients.http import expect, http
from tests.support.protocol import MODERN

ENDED = "the stream has ended"


class Inbox:
    """Reads an open response on a thread."""

    def __init__(self, response):
        self._arrived = queue.Queue()
        self._socket = response.extensions["network_stream"].get_extra_info("socket")
        self._reader = threading.Thread(target=self._read, args=[response], daemon=True)
        self._reader.start()

    def _read(self, response):
        with suppress(httpx2.TransportError):
            for message in messages(response):
                self._arrived.put(message)
        self._arrived.put(ENDED)

    def next(self, timeout=30):
        return self._arrived.get(timeout=timeout)

    def rest(self):
        """All that comes until the server ends the stream."""
        return list(iter(self.next, ENDED))

    def hang_up(self):
        if self._reader.is_alive():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()


@contextmanager
def notices(agent, uris=(), **filters):
    """The agent's standing stream, subscribed to these URIs. A legacy one has no filters."""
    if agent.version == MODERN:
        wanted = filters | ({"resourceSubscriptions": list(uris)} if uris else {})
        opening = agent.stream(agent.message("subscriptions/listen", {"notifications": wanted}))
    else:
        agent.result("ping")
        opening = http.stream("GET", agent.url, headers=agent.headers())
    with opening as response:
        assert response.status_code == 200, response.read()
        inbox = Inbox(response)
        try:
            if agent.version == MODERN:
                inbox.acknowledged = inbox.next()["params"]["notifications"]
            else:
                for uri in uris:
                    agent.result("resources/subscribe", {"uri": uri})
            yield inbox
        finally:
            inbox.hang_up()


def reply_to(agent, question, **outcome):
    """A legacy agent's answer to a request on its stream."""
    expect(agent.post({"jsonrpc": "2.0", "id": question["id"], **outcome}), 202)


def converse(agent, method, params, answer, heard=None):
    """The final response to a request, with `answer(question)` called in either era's way.

    Notifications are appended to `heard`.
    """
    message = agent.message(method, params)
    with agent.stream(message) as response:
        for incoming in messages(response):
            if "method" not in incoming:
                final = incoming
            elif "id" in incoming:
                assert agent.version != MODERN, "a modern client is asked only in results"
                reply_to(agent, incoming, result=answer(incoming))
            elif heard is not None:
                heard.append(incoming)
    result = final.get("result", {})
    if result.get("resultType") != "input_required":
        return final
    assert agent.version == MODERN
    return converse(agent, method, retry_of(params, result, answer), answer, heard)


def retry_of(params, result, answer):
    responses = {key: answer(one) for key, one in result.get("inputRequests", {}).items()}
    retry = {name: value for name, value in params.items() if name != "requestState"}
    state = {"requestState": result["requestState"]} if "requestState" in result else {}
    return retry | {"inputResponses": responses} | state
