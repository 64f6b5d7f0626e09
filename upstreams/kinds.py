"""What a kind of Upstream provides. Start-up fills `KINDS`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from msgspec import Raw

from gateways.access import Caller
from gateways.api.fields import Document
from gateways.core.errors import ToolFailure
from upstreams.models import Upstream
from upstreams.protocol.param_headers import HeaderMarks
from upstreams.protocol.results import ToolResult
from upstreams.relay import ClientFeatures, Relay

Progress = Callable[[dict[str, Any]], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Configuration:
    settings: dict[str, Any]
    secrets: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Discovery:
    tools: list[Raw]
    # `name`, `version`, and whatever else the kind wants to remember.
    server: dict[str, Any] = field(default_factory=dict)
    # Prompts, resources and templates, by the name of their list.
    offerings: dict[str, list[Raw]] = field(default_factory=dict)
    # Why a list is left out, by its method.
    omissions: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Call:
    upstream: Upstream
    name: str  # the original name of the tool or prompt, or the original URI
    arguments: Raw  # a JSON object
    caller: Caller
    meta: dict[str, Raw]  # the caller's own `_meta`, less what was meant for the gateway
    header_marks: HeaderMarks | None = None
    on_progress: Progress | None = None
    # Other methods go only to a kind that has discovered prompts or resources.
    method: str = "tools/call"
    relay: Relay | None = None  # unless the caller's client is a plain one
    inputs: dict[str, Raw] | None = None  # `inputResponses` and `requestState`, on a retry
    # Set by the kind once the call may have reached the Upstream.
    sent: bool = False
    # Set by the kind if the call is the first on its session, which so has no earlier state.
    opened_session: bool = False


@dataclass(eq=False)
class HeldElsewhere(Exception):
    """Nothing was sent: the request must go to the worker that holds the Upstream session."""

    worker: str
    take_over: Callable[[], Awaitable[None]]  # claims the session if that worker does not answer


def holder_unreachable() -> ToolFailure:
    message = "The worker that holds this caller's session cannot be reached. Retry shortly."
    return ToolFailure("gateway_unavailable", message, stage="connect")


@dataclass(eq=False, slots=True)
class Subscription:
    """A subscription to updates of resources, or to the Upstream's list-changed notifications."""

    upstream: Upstream
    uris: frozenset[str] = frozenset()
    on_updated: Callable[[str], None] = lambda uri: None
    caller: Caller | None = None
    peer: ClientFeatures | None = None
    lists: bool = False
    account: str = ""  # filled in by `Subscriptions`
    # Subscribes on the worker that holds the session, and returns when that worker is lost.
    forward: "Callable[[Subscription, HeldElsewhere], Awaitable[None]] | None" = None
    # Set once it is in place at the Upstream, or the first attempt has failed.
    tried: asyncio.Event = field(default_factory=asyncio.Event)


class Kind(ABC):
    name: ClassVar[str]
    # The member of the REST document that holds this kind's configuration, and its two shapes.
    member: ClassVar[str]
    request_document: ClassVar[type[Document]]
    response_document: ClassVar[type[Document]]
    # The member of its settings that holds the URL to which credentials are sent, if any.
    url_member: ClassVar[str] = ""
    # The gateway writes the definitions itself, so an administrator's edit needs no review.
    generates_definitions: ClassVar[bool] = False
    # A cache policy on one of its tools is stored and has no effect, rather than being refused.
    accepts_idle_cache_policies: ClassVar[bool] = False
    # A redaction path on one of its tools may bind the others.
    shares_redaction_paths: ClassVar[bool] = False

    @abstractmethod
    def configure(self, upstream: Upstream, sent: dict[str, Any] | None) -> Configuration:
        """Merge a validated request into what is stored, which is nothing on a create.

        Raises InvalidData. Runs outside any transaction.
        """

    @abstractmethod
    def check_stored(self, upstream: Upstream) -> None:
        """Raises ValueError or a msgspec error unless the settings are as `configure` makes them.

        It must run no query.
        """

    def address(self, upstream: Upstream) -> str | None:
        """Identifies the server that the definitions come from, if there is one."""
        return None

    def source_database_id(self, upstream: Upstream) -> str | None:
        """The registered database that it reads, which its request names as `databaseId`."""
        return None

    def needs_discovery(self, before: Upstream, after: Upstream) -> bool:
        """Whether a change of its configuration may change what it offers."""
        return True

    def present(self, upstream: Upstream) -> Any:
        """What `response_document` shows."""
        return upstream.settings

    def as_request(self, upstream: Upstream) -> dict[str, Any]:
        """What `request_document` would hold to make this Upstream again, less its secrets."""
        return dict(upstream.settings)

    def secret_places(self, upstream: Upstream) -> list[str]:
        """The JSON Pointers at which that request would need them."""
        return []

    def secret_destination(self, upstream: Upstream, place: str) -> str:
        """Who receives the secret at this JSON Pointer of a request, in words for a person."""
        return "no server"

    def challenge_request(self, upstream: Upstream) -> tuple[str, Any]:
        """The HTTP method and JSON body of a harmless request that draws an OAuth challenge."""
        return "GET", None

    def updated(self, upstream: Upstream) -> None:  # noqa: B027 - optional
        """Runs in the transaction that saves a change to the Upstream."""

    @abstractmethod
    def discover(self, upstream: Upstream) -> Discovery:
        """List the tools of an Upstream that may be unsaved. Raises ToolFailure.

        Runs in a thread, outside any transaction.
        """

    def published(self, upstream: Upstream) -> None:  # noqa: B027 - optional
        """Runs in the transaction that saves a new catalog."""

    def as_listed(self, upstream: Upstream, definitions: list[Raw]) -> list[Raw]:
        """The catalog's tools as agents are to see them under the Upstream's policies."""
        return definitions

    @abstractmethod
    async def call(self, call: Call) -> ToolResult:
        """Raises ToolFailure. Cancelled when the time is up or the caller cancels."""

    def asks_midway(self, upstream: Upstream) -> bool:
        """Whether a call may use `call.relay.ask`, and not only answer `input_required`."""
        return False

    def watches_lists(self, upstream: Upstream) -> bool:
        """Whether to keep a subscription open for its list-changed notifications."""
        return False

    def subscribe(self, subscription: Subscription) -> Callable[[], object]:
        """Returns the function that ends the subscription. Raises ToolFailure."""
        subscription.tried.set()
        return lambda: None

    async def release_sessions(self) -> list[tuple[Upstream, Any]]:
        """As a worker stops: the sessions that others can resume, each with a JSON identifier."""
        return []

    async def adopt_session(self, upstream: Upstream, session: Raw) -> None:  # noqa: B027
        """Try to become the holder of a session that a worker released. Raises ToolFailure."""

    def allows_caching(self, tool_name: str) -> bool:
        return True

    async def account_used(self, upstream: Upstream, caller: Caller | None) -> str | None:
        """Empty if the Upstream sees all callers as one; None if this one has no account yet.

        Equal accounts share cached results. With no caller, it is the one that discovers.
        """
        return ""

    def session_scope(self, upstream: Upstream, caller: Caller, peer: ClientFeatures | None) -> str:
        """Empty unless the caller has a session of their own. Equal scopes share cached results."""
        return ""

    def allows_automatic_capture(self, tool_name: str) -> bool:
        return True


KINDS: dict[str, Kind] = {}  # filled at start-up
