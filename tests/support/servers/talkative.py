"""A scripted MCP server with the rest of the protocol: prompts, resources, questions, notices."""

import contextlib
import itertools
import queue
import secrets
import threading
from collections import defaultdict

from tests.support.processes import eventually
from tests.support.protocol import MCP, MODERN
from tests.support.servers.upstream import SERVER_INFO, ScriptedUpstream

LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
NEEDS = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}


def elicit(message, properties=None):
    schema = {"type": "object", "properties": properties or {"name": {"type": "string"}}}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def input_required(questions, state=None):
    result = {"resultType": "input_required", "inputRequests": questions}
    return result | ({"requestState": state} if state else {})


def session_of(request):
    return request.headers["Mcp-Session-Id"]


class TalkativeUpstream(ScriptedUpstream):
    """Each helper does what its era does: a handler is written once for both."""

    def __init__(self, version=MODERN, **options):
        super().__init__(version, **options)
        self.capabilities = {
            "tools": {"listChanged": True},
            "prompts": {"listChanged": True},
            "resources": {"listChanged": True, "subscribe": True},
            "completions": {},
            "logging": {},
        }
        self.prompts, self.resources, self.templates = {}, {}, []
        self.streams = []  # the open GET or subscriptions/listen requests
        self.declared = {}  # client capabilities, by legacy session
        self._prompt_handlers, self._contents = {}, {}
        self._levels, self._subscribed = {}, defaultdict(set)
        self._answers, self._question_ids = defaultdict(queue.Queue), itertools.count(1)
        self._writing = threading.Lock()
        self.on("prompts/list", lambda request: {"prompts": list(self.prompts.values())})
        self.on("prompts/get", lambda r: self._prompt_handlers[r.params["name"]](r))
        self.on("resources/list", lambda request: {"resources": list(self.resources.values())})
        self.on("resources/templates/list", lambda request: {"resourceTemplates": self.templates})
        self.on("resources/read", self._read)
        self.on("completion/complete", lambda request: {"completion": {"values": ["one"]}})
        if version == MODERN:
            self.on("subscriptions/listen", self._hold_stream)
            return
        self.on("GET", self._hold_stream)
        self.on("POST", lambda request: self._answers[request.id].put(request.message))
        self.on("logging/setLevel", self._set_level)
        self.on("resources/subscribe", lambda request: self._subscribe(request, set.add))
        self.on("resources/unsubscribe", lambda request: self._subscribe(request, set.discard))

    def add_prompt(self, name, handler, **definition):
        self.prompts[name] = {"name": name, **definition}
        self._prompt_handlers[name] = handler if callable(handler) else lambda request: handler

    def add_resource(self, uri, text=None, *, blob=None, listed=True, **definition):
        if listed:
            self.resources[uri] = {"uri": uri, "name": uri.rpartition("/")[2], **definition}
        self._contents[uri] = (
            {"blob": blob, "mimeType": "image/png"}
            if blob
            else {"text": text, "mimeType": "text/plain"}
        )

    def add_template(self, template):
        """Each URI that starts as it does reads as this server's origin and the URI."""
        self.templates.append({"uriTemplate": template, "name": template})

    def ask(self, request, questions, state=None, *, outside=False):
        """The answers by key, or None if the request has been answered without them.

        With `outside`, a legacy server asks on the session's GET stream.
        """
        if self.version == MODERN:
            given = request.params.get("inputResponses") or {}
            kept = request.params.get("requestState") == state
            if kept and all(isinstance(given.get(key), dict) for key in questions):
                return {key: given[key] for key in questions}
            return request.reply(self._for_this_era(request, input_required(questions, state)))
        if not all(
            NEEDS[q["method"]] in self.declared[session_of(request)] for q in questions.values()
        ):
            return request.error(-32603, "The client cannot be asked")
        ids = {key: next(self._question_ids) for key in questions}
        for key, question in questions.items():
            self.send(request, {"id": ids[key], **question}, outside=outside)
        answers = {key: self._answers[ids[key]].get(timeout=60) for key in questions}
        if any("error" in answer for answer in answers.values()):
            return request.error(-32603, "The client did not answer")
        return {key: answer["result"] for key, answer in answers.items()}

    def log(self, request, level, data, *, outside=False):
        lowest = request.meta.get(f"{MCP}logLevel") or self._levels.get(session_of(request))
        if lowest and LEVELS.index(level) >= LEVELS.index(lowest):
            message = {"method": "notifications/message", "params": {"level": level, "data": data}}
            self.send(request, message, outside=outside)

    def send(self, request, message, *, outside=False):
        if outside:
            own = session_of(request)
            request = eventually(lambda: [s for s in self.streams if session_of(s) == own])[-1]
        with self._writing:
            request.event(message)

    def watched(self, stream=None):
        """The URIs that are subscribed to."""
        if stream is None:
            return set().union(*map(self.watched, self.streams))
        wanted = stream.params.get("notifications", {}).get("resourceSubscriptions", [])
        return {*wanted, *self._subscribed[session_of(stream)]}

    def announce(self, method, **params):
        """Send a notice on each open stream that wants it."""
        for stream in list(self.streams):
            if "uri" in params:
                wanted = params["uri"] in self.watched(stream)
            else:
                filters = stream.params.get("notifications")
                wanted = filters is None or filters.get(f"{method.split('/')[1]}ListChanged")
            if wanted:
                with contextlib.suppress(OSError):
                    self.send(stream, {"method": method, "params": params | self._tag(stream)})

    def _tag(self, stream):
        return {"_meta": {f"{MCP}subscriptionId": stream.id}} if self.version == MODERN else {}

    def _hold_stream(self, request):
        with self._writing:
            self.streams.append(request)
            if self.version == MODERN:
                params = {"notifications": request.params["notifications"], **self._tag(request)}
                request.event(
                    {"method": "notifications/subscriptions/acknowledged", "params": params}
                )
            else:
                request.write(b": open\n\n")
        request.hang(600)
        self.streams.remove(request)

    def _initialize(self, request):
        self.sessions.add(session_id := secrets.token_hex(8))
        self.declared[session_id] = request.params["capabilities"]
        result = {"protocolVersion": self.version, "capabilities": self.capabilities}
        request.reply(result | {"serverInfo": SERVER_INFO}, {"Mcp-Session-Id": session_id})

    def _set_level(self, request):
        self._levels[session_of(request)] = request.params["level"]
        return {}

    def _subscribe(self, request, change):
        change(self._subscribed[session_of(request)], request.params["uri"])
        return {}

    def _read(self, request):
        uri = request.params["uri"]
        if uri in self._contents:
            return {"contents": [{"uri": uri, **self._contents[uri]}]}
        if any(uri.startswith(one["uriTemplate"].partition("{")[0]) for one in self.templates):
            return {"contents": [{"uri": uri, "text": f"{self.origin} {uri}"}]}
        code = -32602 if self.version == MODERN else -32002
        return request.error(code, "No such resource", data={"uri": uri})
