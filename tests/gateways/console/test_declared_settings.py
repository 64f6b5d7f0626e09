"""The REST API and the console take each setting's default and bounds from its model."""

import pytest

from gateways.api.gateways import GatewaySettings
from gateways.models import Gateway
from tests.support.clients.http import blamed
from upstreams.api.documents import UpstreamSettings
from upstreams.models import Upstream


def test_a_new_gateway_has_the_models_defaults_through_every_door(console, admin):
    defaults = GatewaySettings(Gateway(name="Plain")).data
    made_id = console.submit("gateways/new/", name="Plain").url.path.split("/")[3]
    in_console = admin.get(f"/gateways/{made_id}").json()

    assert (defaults["cache"], defaults["compression"]) == ("ENABLED", "ENABLED")
    assert defaults.items() <= admin.create_gateway(name="Plain").items()
    assert (defaults | {"widenOutputSchemas": True}).items() <= in_console.items()


def test_a_new_upstream_has_the_models_defaults_through_every_door(
    console, admin, gateway, upstream
):
    defaults = UpstreamSettings(Upstream(name="up")).data
    added = console.submit(
        f"gateways/{gateway.id}/add/", name="up", namespace="other", endpoint=upstream.url
    )
    in_console = admin.get(f"{gateway.path}/upstreams/{added.url.path.split('/')[3]}").json()

    assert defaults["timeoutSeconds"] == 60
    assert defaults.items() <= gateway.add(upstream).items()
    assert defaults.items() <= in_console.items()


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("maxToolNameLength", 39),
        ("maxToolNameLength", 65),
        ("description", "x" * 1025),
        ("instructions", "x" * 16_385),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_beyond_the_models_bounds_is_refused(admin, member, value):
    assert blamed(admin.post("/gateways", json={"name": "a", member: value})) == {f"/{member}"}
