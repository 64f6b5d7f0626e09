"""The two ways that things go wrong: a refused request, and a failed tool call."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

Completion = Literal["not_dispatched", "dispatched", "unknown"]
Stage = Literal["credentials", "connect", "initialize", "call", "result"]

# Ends the message of a ToolFailure whose completion is unknown.
MAY_HAVE_RUN = " The tool may have run; check before repeating a change."


class Problem(Exception):
    """A refused request, sent as an RFC 9457 document. `detail` is safe to show."""

    def __init__(self, status: int, kind: str, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.status = status
        self.kind = kind
        self.detail = detail
        self.members = members
        self.headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}

    def document(self) -> dict[str, Any]:
        return {
            "type": f"/errors/{self.kind}",
            "title": self.kind.replace("-", " ").capitalize(),
            "status": self.status,
            "detail": self.detail,
            **self.members,
        }


class InvalidData(Problem):
    """Validation errors by location: a JSON Pointer into the body, or a parameter's name.

    A fault never repeats the rejected value, which may be a secret.
    """

    def __init__(self, faults: Mapping[str, str], kind: str = "invalid-data") -> None:
        self.faults = dict(faults)
        errors = [
            {"parameter" if place and place[0] != "/" else "pointer": place, "detail": detail}
            for place, detail in faults.items()
        ]
        summary = " ".join(f"{place or 'Body'}: {faults[place]}" for place in list(faults)[:3])
        super().__init__(400, kind, summary, errors=errors)


class Faults(dict[str, str]):
    """Collects the faults of several checks, so that one answer lists them all."""

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InvalidData as invalid:
            self.update(invalid.faults)

    def raise_if_any(self) -> None:
        if self:
            raise InvalidData(self)


class RecordsUnavailable(Problem):
    def __init__(self) -> None:
        super().__init__(503, "service-unavailable", "The service is unavailable. Retry shortly.")
        self.headers["Retry-After"] = "1"


class ToolFailure(Exception):
    """A failed tool call.

    The message goes to the agent and says what to do next. `cause` is for administrators, and
    may name hosts. `details` are further members of the failure's metadata, by their wire names.
    """

    def __init__(
        self,
        reason: str,
        message: str,
        *,
        completion: Completion = "not_dispatched",
        stage: Stage | None = None,
        cause: str = "",
        **details: Any,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.completion = completion
        self.stage = stage
        self.cause = cause
        self.details = details

    def as_arguments(self) -> dict[str, Any]:
        """The keyword arguments that rebuild it in another worker."""
        members = dict(vars(self))
        return {**members.pop("details"), **members}


def printable(text: str, limit: int = 300) -> str:
    """Shorten untrusted text to one line that is safe in a message and in any database."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:limit])
