from types import SimpleNamespace

import pytest

from gateways.core.errors import ToolFailure
from gateways.models import Tenant
from tests.support.servers.sockets import LoopbackServer
from upstreams.surfaces.tools.embedding import embed


async def test_the_logged_cause_holds_neither_the_key_nor_the_url(settings):
    def babble(request):
        request.socket.sendall(b"This is not HTTP\r\n\r\n")
        request.drop()

    with LoopbackServer(babble) as service:
        settings.EMBEDDING_ENDPOINT = f"{service.origin}/secret-path"
        settings.EMBEDDING_API_KEY = "secret-key"

        with pytest.raises(ToolFailure) as raised:
            await embed("cat", SimpleNamespace(embedding_model=None), Tenant(name="default"))

    assert raised.value.cause == "ClientResponseError"
