"""What a client is told about the Gateway when it connects."""

from mcp_endpoint.request import Request

MAX_NAMED_UPSTREAMS = 40
ABOUT_SEARCH = "They are not listed: find one with search_tools, then call it with run_tool."
ABOUT_HANDLES = (
    "A large result comes back as a handle with a short preview. Do not answer from the preview: "
    "use count_results, aggregate_results or query_results on the handle, or read it with "
    "page_results."
)


def instructions_for(request: Request) -> str:
    gateway, upstreams = request.snapshot.gateway, request.snapshot.upstreams
    if gateway.instructions:
        return gateway.instructions
    named = [f"{one.name} ({one.namespace}__*)" for one in upstreams[:MAX_NAMED_UPSTREAMS]]
    if len(upstreams) > MAX_NAMED_UPSTREAMS:
        named.append(f"{len(upstreams) - MAX_NAMED_UPSTREAMS} more")
    sentences = [f"This gateway serves the tools of: {', '.join(named) or 'no server yet'}."]
    if gateway.searches_tools:
        sentences.append(ABOUT_SEARCH)
    if gateway.compression:
        sentences.append(ABOUT_HANDLES)
    return " ".join(sentences)
