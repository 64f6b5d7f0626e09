"""Reads a server-sent event stream, as the HTML standard defines it."""

from gateways.core.outbound.http import ResponseTooLarge

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class EventParser:
    def __init__(self, max_event_bytes: int) -> None:
        self.last_event_id = b""
        self.endpoint = b""  # where the old SSE transport wants its messages
        self.retry_milliseconds: int | None = None
        self._limit = max_event_bytes
        self.unfinished_bytes = 0
        self._partial_line: list[bytes] = []
        self._after_carriage_return = False
        self._first_line = True
        self._name = self._id = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each `message` event that this chunk completes, empty events aside."""
        if not chunk:
            return []
        if self._after_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_carriage_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        messages = []
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            self._extend_line(chunk[start:end])
            line, self._partial_line, start = b"".join(self._partial_line), [], end + 1
            if message := self._take_line(line):
                messages.append(message)
        self._extend_line(chunk[start:])
        return messages

    def _extend_line(self, chunk: bytes) -> None:
        self.unfinished_bytes += len(chunk)
        if self.unfinished_bytes > self._limit:
            raise ResponseTooLarge
        self._partial_line.append(chunk)

    def _take_line(self, line: bytes) -> bytes | None:
        if self._first_line:
            line, self._first_line = line.removeprefix(BYTE_ORDER_MARK), False
        if not line:
            return self._finish_event()
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data.append(value)
        elif name == b"event":
            self._name = value
        elif name == b"id" and b"\0" not in value:
            self._id = value
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_milliseconds = int(value)
        return None

    def _finish_event(self) -> bytes | None:
        data, name = b"\n".join(self._data), self._name
        self._data, self._name, self.unfinished_bytes = [], b"", 0
        self.last_event_id = self._id
        if name == b"endpoint":
            self.endpoint = data
        return data if name in (b"", b"message") and not data.isspace() else None
