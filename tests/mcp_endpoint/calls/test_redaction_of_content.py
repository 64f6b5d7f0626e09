"""Redaction beyond results: in questions, resources, prompts and completions."""

import base64
import json

import pytest

from tests.support.clients.streams import converse
from tests.support.protocol import LEGACY, MODERN
from tests.support.servers.talkative import elicit
from tests.support.servers.upstream import data_result

USER, REDACTED_USER = '{"id":1,"pin":"pin-1"}', '{"id":1,"pin":"[redacted]"}'
POLICY = {"redact": ["$..pin"]}


def message(text):
    return {"role": "user", "content": {"type": "text", "text": text}}


@pytest.mark.parametrize("client_era", [MODERN, LEGACY])
@pytest.mark.parametrize("upstream_era", [MODERN, LEGACY])
def test_a_tools_questions_are_redacted(gateway, talkative, client_era, upstream_era):
    def questions(user, prompt):
        sampling = {"messages": [message(user)], "systemPrompt": prompt, "maxTokens": 5}
        return {
            "form": elicit("Choose a pin.", {"pin": {"type": "string"}}),
            "summary": {"method": "sampling/createMessage", "params": sampling},
        }

    def answer(question):
        asked.append({name: question[name] for name in ("method", "params")})
        return {"action": "decline"}

    upstream, asked = talkative(upstream_era), []
    upstream.add_tool(
        "ask",
        lambda request: upstream.ask(request, questions(USER, "pin=pin-1")) and data_result({}),
    )
    gateway.add(upstream, toolPolicies={"ask": POLICY})
    agent = gateway.agent(client_era, capabilities={"elicitation": {}, "sampling": {}})

    assert "result" in converse(agent, "tools/call", {"name": "up__ask"}, answer)

    asked.sort(key=lambda question: question["method"])
    assert asked == list(questions(REDACTED_USER, "[redacted]").values())


def test_an_upstreams_resources_and_prompts_get_its_tools_paths(gateway, talkative):
    upstream = talkative(MODERN)
    upstream.add_resource("crm://user", USER)
    upstream.add_resource("crm://users", json.dumps([json.loads(USER)] * 3000))
    upstream.add_resource("crm://help", "Never share a pin.")
    upstream.add_resource("crm://export", blob=base64.b64encode(b"id,pin\n1,pin-1").decode())
    upstream.add_prompt("brief", {"messages": [message(USER), message("Be brief.")]})
    gateway.add(upstream, toolPolicies={"echo": POLICY})
    agent = gateway.agent()

    def read(uri):
        return agent.result("resources/read", {"uri": uri})["contents"][0]

    def completions(name):
        asked = {"ref": {"type": "ref/prompt", "name": "up__brief"}}
        asked["argument"] = {"name": name, "value": ""}
        return agent.result("completion/complete", asked)["completion"]["values"]

    assert read("crm://user")["text"] == REDACTED_USER
    assert json.loads(read("crm://users")["text"]) == [json.loads(REDACTED_USER)] * 3000
    assert read("crm://help")["text"] == "Never share a pin."
    assert base64.b64decode(read("crm://export")["blob"]) == b"[redacted]"
    prompt = agent.result("prompts/get", {"name": "up__brief"})
    assert prompt["messages"] == [message(REDACTED_USER), message("Be brief.")]
    assert (completions("pin"), completions("city")) == ([], ["one"])
