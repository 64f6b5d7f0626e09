"""Whatever a parser of ours is given, it soon answers rightly or with its own kind of error."""

import itertools
import json
import random
import re
from contextlib import suppress

import jsonpath_rfc9535
import pytest

from gateway_project.client_import.entries import BadEntry, EntryParser, HostAccess
from gateway_project.client_import.files import read_file
from gateways.core.errors import Problem
from gateways.core.json_text import nests_deeper_than
from handles import jsonpath
from handles.errors import HandleError
from handles.limits import MAX_JSONPATH_BYTES
from repocontext.dockerfile.reader import read_dockerfile
from repocontext.dockerfile.stages import evaluate
from repocontext.errors import UnreadableFile
from repocontext.probes import runner
from tests.drills import samples
from tests.drills.mutation import SCALE, SEED, mutated, trying, variations
from tests.repocontext.probing import Probed
from tests.support.clients.agent import messages, text
from tests.support.protocol import MODERN
from tests.support.server import Server
from tests.support.servers.git import GitRepo
from tests.support.servers.upstream import ScriptedUpstream, text_result
from upstreams.mcp.transports.event_stream import EventParser
from upstreams.naming import NAMESPACE_PATTERN, derive_namespace, exposed_names

pytestmark = pytest.mark.timeout(120 * max(SCALE, 1))


def messages_by_the_standard(stream):
    """The HTML standard's algorithm, on a whole stream at once."""
    name, data = b"", []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, value = re.fullmatch(rb"([^:]*):? ?(.*)", line, re.DOTALL).groups()
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
        elif not line:
            if name in (b"", b"message") and b"\n".join(data).strip():
                yield b"\n".join(data)
            name, data = b"", []


def test_fuzz_event_streams():
    dice = random.Random(SEED)
    for stream in map(str.encode, variations([samples.EVENT_STREAM], 20_000)):
        cuts = sorted(dice.randint(0, len(stream)) for _ in range(dice.randint(0, 30)))
        with trying((stream, cuts)):
            parser = EventParser(2**20)
            pieces = (stream[start:end] for start, end in itertools.pairwise([0, *cuts, None]))
            found = [message for piece in pieces for message in parser.feed(piece)]
            assert found == list(messages_by_the_standard(stream))


def depth_of(value):
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0


def test_fuzz_json_nesting():
    def values(members):
        return [value for _, value in members]

    for document in variations([samples.NESTED_JSON], 20_000):
        with trying(document):
            try:
                depth = depth_of(json.loads(document, object_pairs_hook=values))
            except (ValueError, RecursionError):
                nests_deeper_than(document.encode(), 3)
                continue
            assert not nests_deeper_than(document.encode(), depth)
            assert depth == 0 or nests_deeper_than(document.encode(), depth - 1)


def test_fuzz_jsonpath():
    for path in variations(samples.JSON_PATHS, 20_000):
        if len(path.encode()) <= MAX_JSONPATH_BYTES:
            with trying(path), suppress(HandleError):
                selected = jsonpath.select(path, samples.ROWS)
                # Our patterns are RE2's, and the library loses `$` in a filter within a filter.
                if not re.search(r"match|search|\?.*\?.*\$", path, re.DOTALL):
                    assert selected == jsonpath_rfc9535.find(path, samples.ROWS).values()


def test_fuzz_dockerfiles():
    for dockerfile in variations([samples.DOCKERFILE], 5_000):
        with trying(dockerfile), suppress(UnreadableFile):
            assert evaluate("Dockerfile", read_dockerfile(dockerfile)).stages


def test_fuzz_manifests(tmp_path, monkeypatch):
    """No file fails a whole probe, which would cost every other project its facts."""

    def reraise(probe, error):
        raise error

    monkeypatch.setattr(runner, "_failure", reraise)
    dice = random.Random(SEED)
    for batch in range(int(10 * SCALE)):
        files = {}
        for folder, project in enumerate(samples.PROJECTS * 20):
            name = dice.choice(list(project))
            changed = project | {name: mutated(dice, project[name])}
            files |= {f"{folder}/{name}": content for name, content in changed.items()}
        probed = Probed(GitRepo(tmp_path / str(batch), files))
        assert probed.views["entrypoint"]["images"] and probed.outputs["projects"]["data"]


def test_fuzz_client_configurations(tmp_path):
    (tmp_path / ".env").write_text("A=1\n")
    for config in variations(samples.CLIENT_CONFIGS, 5_000):
        with trying(config), suppress(Problem):
            file = read_file(config.encode())
            for entry, host in itertools.product(file.entries, [None, HostAccess(tmp_path)]):
                with suppress(BadEntry):
                    assert EntryParser(entry, file.input_defaults, host).server()


def test_fuzz_names():
    dice = random.Random(SEED)
    usual = ["get_issue", "get.issue", "Wiki (é)", "a-b " * 16]
    names = list(filter(None, variations(usual, 20_000)))
    for start in range(0, len(names), 20):
        label, *tools = names[start : start + 20]
        with trying((label, tools)):
            namespace, limit = derive_namespace(label) or "up", dice.randint(40, 64)
            exposed = exposed_names(namespace, tools, limit)
            assert re.fullmatch(NAMESPACE_PATTERN, namespace) and len(namespace) <= 32
            assert len(set(exposed.values())) == len(set(tools))
            assert exposed == exposed_names(namespace, tools[::-1], limit)
            for name in exposed.values():
                assert re.fullmatch(rf"{namespace}__[\w-]+", name, re.ASCII) and len(name) <= limit


REQUESTS = [
    ("tools/call", {"name": "up__echo", "arguments": {"a": [1]}, "_meta": {"progressToken": 1}}),
    (
        "tools/call",
        {"name": "run_tool_as_handle", "arguments": {"name": "up__echo", "toolArgs": {}}},
    ),
    ("tools/call", {"name": "page_results", "arguments": {"handle": "h_0", "offset": 1}}),
    ("tools/list", {"cursor": "1"}),
    ("initialize", {"protocolVersion": "2025-06-18", "capabilities": {"roots": {}}}),
    ("prompts/get", {"name": "up__a", "arguments": {"a": "b"}}),
    ("resources/read", {"uri": "file:///a"}),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "a"}, "argument": {"name": "a"}},
    ),
    ("notifications/cancelled", {"requestId": 1}),
]


@pytest.mark.parametrize("version", [MODERN, "2025-11-25", "2025-03-26"])
def test_fuzz_json_rpc(version, tmp_path):
    with Server(tmp_path) as server, ScriptedUpstream() as upstream:
        upstream.add_tool("echo", text_result("well"))
        gateway = server.admin.create_gateway()
        gateway.add(upstream)
        agent, dice = gateway.agent(version), random.Random(SEED)
        for _ in range(int(1500 * SCALE)):
            message = agent.message(*dice.choice(REQUESTS))
            is_batch = version == "2025-03-26" and dice.random() < 0.5
            body = mutated(dice, json.dumps([message, message] if is_batch else message))
            with trying(body):
                response = agent.post(body.encode(), agent.headers(message))
                assert response.status_code in (200, 202, 400, 404), response.text
                for answer in messages(response):
                    assert answer["jsonrpc"] == "2.0"
                    assert ("result" in answer) != ("error" in answer)
                    assert answer.get("error", {}).get("code") != -32603, server.output
        assert text(agent.call("up__echo")) == "well"
    assert "Traceback" not in server.output
