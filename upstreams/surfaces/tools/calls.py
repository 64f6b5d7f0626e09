"""A call of a generated tool, from its arguments to its result."""

import asyncio
import time
from functools import partial

from gateways.core import json_text
from gateways.core.json_text import raw
from upstreams.kinds import Call, Discovery
from upstreams.models import Upstream
from upstreams.protocol.results import Coverage, ToolResult, text_content
from upstreams.surfaces.configuration import model_of
from upstreams.surfaces.datamodel.records import JSON_OBJECT
from upstreams.surfaces.tools import continuation
from upstreams.surfaces.tools.embedding import embed
from upstreams.surfaces.tools.executor import IndexAlmostBuilt, Json, PlanExecutor
from upstreams.surfaces.tools.generate import generate_tools
from upstreams.surfaces.tools.plans import (
    Aggregate,
    KeySet,
    Lookup,
    Page,
    Plan,
    VectorSearch,
    invalid,
)
from upstreams.surfaces.tools.redacted_fields import tools_of
from upstreams.surfaces.tools.runner import CallRunner, redis_failures

INDEX_WAIT_SECONDS = 2


def discover(upstream: Upstream) -> Discovery:
    source = CallRunner(upstream).source
    with redis_failures():
        for entity in model_of(upstream).values():
            source.check(entity.template.prefix)
    tools = generate_tools(model_of(upstream))
    return Discovery([raw(tool.definition()) for tool in tools.values()])


def plan_of(call: Call) -> Plan:
    try:
        arguments = json_text.decode(JSON_OBJECT, bytes(call.arguments))
    except ValueError as error:
        raise invalid(str(error)) from None
    return tools_of(call.upstream)[call.name].plan(arguments)


async def call_tool(call: Call) -> ToolResult:
    runner = CallRunner(call.upstream)
    plan = await runner.run(plan_of, call)
    vector = []
    if isinstance(plan, VectorSearch):
        query, tenant = plan.query, call.upstream.tenant
        vector = await embed(query, plan.field, tenant) if isinstance(query, str) else query
    if isinstance(plan, Aggregate) and plan.timeout_ms:
        seconds = min(plan.timeout_ms, call.upstream.timeout_seconds * 1000) / 1000
        runner.deadline = time.monotonic() + seconds
    call.sent = True
    # Right after a Surface is made, a moment's wait turns an empty answer into the whole one.
    now = time.monotonic()
    wait_until = now + min(INDEX_WAIT_SECONDS, (runner.deadline - now) / 2)
    while True:
        executor = PlanExecutor(runner, can_wait=time.monotonic() < wait_until)
        try:
            result = await runner.run(result_of, executor, plan, vector)
        except IndexAlmostBuilt:
            await asyncio.sleep(0.05)
        else:
            return with_continuation(call, result, plan)


def with_continuation(call: Call, result: ToolResult, plan: Plan) -> ToolResult:
    is_complete = result.coverage and result.coverage.completeness == "complete"
    if isinstance(plan, Page) and not (is_complete and continuation.fits_a_handle(result)):
        result.continuation = partial(continuation.collect, call.upstream, plan, result)
    return result


def result_of(executor: PlanExecutor, plan: Plan, vector: list[float]) -> ToolResult:
    value: Json | None
    match plan:
        case Lookup():
            value = executor.lookup(plan)
        case Page():
            value = executor.page(plan)
        case KeySet():
            value = executor.key_set(plan)
        case Aggregate():
            value = executor.aggregate(plan)
        case VectorSearch():
            value = executor.vector_search(plan, vector)
    if value is None:
        return ToolResult({"content": text_content("null")}, coverage=Coverage("complete"))
    if executor.warning and not isinstance(plan, Lookup):
        value["warning"] = executor.warning
    result = ToolResult.of_json(value)
    result.coverage = Coverage("complete") if isinstance(plan, Lookup) else coverage(plan, value)
    return result


def coverage(plan: Page | KeySet | Aggregate | VectorSearch, value: Json) -> Coverage:
    if isinstance(plan, Page):
        return continuation.coverage(value, "the later pages were not read")
    causes = [value["warning"]] if "warning" in value else []
    if isinstance(plan, VectorSearch):
        causes.append(f"Holds only the top K: the {value['count']} best matches.")
    elif value.get("has_more") or (plan.page if isinstance(plan, KeySet) else plan).offset:
        causes.append("Holds only one page; use offset for the others.")
    total = value["count"] if isinstance(plan, KeySet) else None
    return Coverage("partial" if causes else "complete", " ".join(causes), total)
