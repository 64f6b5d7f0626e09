"""Turning an agent's query into a vector, through an OpenAI-compatible service."""

import asyncio

import aiohttp
import msgspec
from django.conf import settings

from gateways.core.errors import ToolFailure
from gateways.core.outbound.http import HttpClient, ResponseTooLarge, read_limited
from gateways.models import Tenant
from upstreams.surfaces.datamodel.entities import Field

TIMEOUT_SECONDS = 15
MAX_REPLY_BYTES = 4 << 20


class Embedding(msgspec.Struct):
    embedding: list[float]


class Reply(msgspec.Struct):
    data: tuple[Embedding]


def unavailable(why: str, cause: str = "") -> ToolFailure:
    message = f"{why} The other tools of this Surface still work."
    return ToolFailure("embedding_unavailable", message, cause=cause)


async def embed(text: str, field: Field, tenant: Tenant) -> list[float]:
    endpoint, model = settings.EMBEDDING_ENDPOINT, settings.EMBEDDING_MODEL
    if not endpoint:
        raise unavailable("This gateway has no embedding service.")
    if field.embedding_model not in (None, model):
        raise unavailable(
            f"The stored vectors come from {field.embedding_model}, but this gateway embeds "
            f"queries with {model}."
        )
    key = settings.EMBEDDING_API_KEY
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    url = endpoint.rstrip("/").removesuffix("/embeddings") + "/embeddings"
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            HttpClient(url, tenant, use_proxy=False) as client,
            client.request(
                "POST", json={"model": model, "input": [text]}, headers=headers
            ) as reply,
        ):
            if reply.status != 200:
                raise unavailable(f"The embedding service answered with HTTP {reply.status}.")
            body = await read_limited(reply, MAX_REPLY_BYTES)
        vector = msgspec.json.decode(body, type=Reply).data[0].embedding
    except (aiohttp.ClientError, OSError) as error:
        # aiohttp's own texts hold the URL, and the headers with the key.
        cause = str(getattr(error, "os_error", type(error).__name__))
        raise unavailable("The embedding service cannot be reached.", cause) from None
    except (ValueError, ResponseTooLarge) as error:
        raise unavailable("The embedding service's reply holds no vector.", repr(error)) from None
    if len(vector) != field.vector_dim:
        raise unavailable(
            f"The embedding service gave {len(vector)} dimensions, but {field.name} has "
            f"{field.vector_dim}."
        )
    return vector
