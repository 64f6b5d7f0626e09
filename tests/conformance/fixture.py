"""The tools, prompts and resources that the official conformance suite calls by name."""

import itertools
import json
import time

from tests.support.protocol import MCP, MODERN
from tests.support.servers.talkative import TalkativeUpstream, elicit, input_required
from tests.support.servers.upstream import text_result

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42"
    "mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
SILENCE = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
SIMPLE_TEXT = "Plain text from the fixture."
ERROR_TEXT = "This tool always fails."

ROOTS = {"method": "roots/list", "params": {}}
DEFAULTS = {
    "name": {"type": "string", "default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
PLAIN = ["option1", "option2", "option3"]
TITLED = [{"const": f"value{n}", "title": f"Value {n}"} for n in (1, 2, 3)]
ENUMS = {
    "untitledSingle": {"type": "string", "enum": PLAIN},
    "titledSingle": {"type": "string", "oneOf": TITLED},
    "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": PLAIN},
    "untitledMulti": {"type": "array", "items": {"type": "string", "enum": PLAIN}},
    "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
}


def words(text):
    return {"type": "text", "text": text}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Held."}}


def said(*parts):
    return {"messages": [{"role": "user", "content": part} for part in parts]}


def sample(prompt):
    params = {"messages": said(words(prompt))["messages"], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def in_steps(step):
    def handler(request):
        for number in range(3):
            step(request, number)
            time.sleep(0.05)
        return text_result("Done.")

    return handler


def report_progress(request, number):
    if "progressToken" in request.meta:
        request.progress(50 * number, total=100)


def needs_sampling(request):
    if "sampling" in request.meta.get(f"{MCP}clientCapabilities", {"sampling": {}}):
        return text_result("Sampling is there.")
    data = {"requiredCapabilities": {"sampling": {}}}
    return request.error(-32021, "Needs sampling", status=400, data=data)


def asks_what_it_may(request):
    declared = request.meta.get(f"{MCP}clientCapabilities", {})
    questions = {"sampling": sample("Hello"), "elicitation": elicit("Name?")}
    return input_required({name: one for name, one in questions.items() if name in declared})


def two_rounds(request):
    state = request.params.get("requestState")
    if state == "2":
        return text_result("Both rounds are done.")
    step = "2" if state else "1"
    return input_required({f"step{step}": elicit(f"Step {step}")}, step)


def fixture_upstream(version=MODERN):
    server = TalkativeUpstream(version)
    numbers = itertools.count()

    def asking(questions, state=None, finish=text_result):
        def handler(request):
            answers = server.ask(request, questions, state)
            return answers and finish(f"state-ok, answered: {json.dumps(answers)}")

        return handler

    def adding(kind, add):
        def handler(request):
            add(f"added_{next(numbers)}", {}, description="Added on request")
            server.announce(f"notifications/{kind}/list_changed")
            return text_result("Added.")

        return handler

    def log(request, number):
        server.log(request, "info", f"Step {number}")

    name = elicit("Your name?")
    tools = {
        "simple_text": text_result(SIMPLE_TEXT),
        "image_content": {"content": [IMAGE]},
        "audio_content": {"content": [{"type": "audio", "data": SILENCE, "mimeType": "audio/wav"}]},
        "embedded_resource": {"content": [embedded("test://embedded-resource")]},
        "multiple_content_types": {"content": [words("Three:"), IMAGE, embedded("test://mixed")]},
        "error_handling": text_result(ERROR_TEXT, isError=True),
        "tool_with_progress": in_steps(report_progress),
        "tool_with_logging": in_steps(log),
        "logging_tool": lambda request: log(request, 0) or text_result("Logged."),
        "sampling": asking({"reply": sample("Say something")}),
        "elicitation": asking({"user": name}),
        "streaming_elicitation": asking({"user": name}),
        "elicitation_sep1034_defaults": asking({"form": elicit("Check these", DEFAULTS)}),
        "elicitation_sep1330_enums": asking({"form": elicit("Choose", ENUMS)}),
        "missing_capability": needs_sampling,
        "trigger_tool_change": adding("tools", server.add_tool),
        "trigger_prompt_change": adding("prompts", server.add_prompt),
        "input_required_result_elicitation": asking({"user_name": name}),
        "input_required_result_sampling": asking({"capital_question": sample("Capital?")}),
        "input_required_result_list_roots": asking({"client_roots": ROOTS}),
        "input_required_result_request_state": asking({"confirm": elicit("Sure?")}, "kept"),
        "input_required_result_tampered_state": asking({"confirm": elicit("Sure?")}, "kept"),
        "input_required_result_multiple_inputs": asking(
            {"user_name": name, "greeting": sample("Greet"), "client_roots": ROOTS}, "kept"
        ),
        "input_required_result_multi_round": two_rounds,
        "input_required_result_capabilities": asks_what_it_may,
    }
    for tool, handler in tools.items():
        server.add_tool(f"test_{tool}", handler, description=tool.replace("_", " "))

    prompts = {
        "simple_prompt": said(words("A prompt.")),
        "prompt_with_arguments": lambda request: said(words(json.dumps(request.arguments))),
        "prompt_with_embedded_resource": lambda r: said(embedded(r.arguments["resourceUri"])),
        "prompt_with_image": said(IMAGE, words("Describe it.")),
        "input_required_result_prompt": asking(
            {"user_context": name}, finish=lambda text: said(words(text))
        ),
    }
    for prompt, handler in prompts.items():
        server.add_prompt(f"test_{prompt}", handler, description=prompt.replace("_", " "))

    server.add_resource("test://static-text", "Text.", description="Text")
    server.add_resource("test://static-binary", blob=PIXEL, description="An image")
    server.add_resource("test://watched-resource", "Watched.", description="To subscribe to")
    server.add_template("test://template/{id}/data")
    return server
