"""A client of the REST control plane.

`get`, `post`, `patch` and `delete` return the raw response. Every other method expects success.
"""

from functools import cached_property, partialmethod

from tests.support.clients.agent import Agent
from tests.support.clients.http import PREFIX, expect, http
from tests.support.protocol import MODERN

DATA_PREFIX = "/iris/data/v1/context-gateway"


def grant(gateway, **members):
    return {
        "product": "context-gateway",
        "resourceType": "gateway",
        "resourceId": gateway.id,
        "actions": ["use"],
        **members,
    }


class Admin:
    def __init__(self, url, token):
        self.url = url
        self.token = token

    def request(self, method, path, json=None, *, headers=None, **options):
        """`path` lies under the control plane's prefix, unless it begins with /v1/."""
        url = self.url + (path if path.startswith("/v1/") else PREFIX + path)
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        return http.request(method, url, json=json, headers=headers, **options)

    get = partialmethod(request, "GET")
    post = partialmethod(request, "POST")
    patch = partialmethod(request, "PATCH")
    delete = partialmethod(request, "DELETE")

    def items(self, path, **params):
        """Every item of a paged list."""
        page = expect(self.get(path, params=params), 200)
        if "nextCursor" not in page:
            return page["items"]
        return page["items"] + self.items(path, **params | {"cursor": page["nextCursor"]})

    def create_gateway(self, name="Test", **members):
        body = expect(self.post("/gateways", {"name": name, **members}), 201)
        return Gateway(self, "/gateways", body["gatewayId"], body)

    def create_key(self, *grants, name="test", **members):
        body = {"name": name, "grants": list(grants), **members}
        return expect(self.post("/v1/api-keys", body), 201)


class Resource(dict):
    """The latest response for one object that has a revision."""

    def __init__(self, admin, collection, id, body):
        super().__init__(body)
        self.admin = admin
        self.id = id
        self.path = f"{collection}/{id}"

    def _become(self, response):
        body = expect(response, 200)
        self.clear()
        self.update(body)
        return self

    def reload(self):
        return self._become(self.admin.get(self.path))

    def try_change(self, **members):
        """PATCH at the revision last seen, and return the raw response."""
        return self.admin.patch(self.path, {"expectedRevision": self["revision"], **members})

    def change(self, **members):
        return self._become(self.try_change(**members))

    def remove(self):
        expect(self.admin.delete(self.path, params={"expectedRevision": self["revision"]}), 204)


class Upstream(Resource):
    def refresh(self):
        return self._become(self.admin.post(f"{self.path}/refresh"))

    def tools(self):
        return {tool["name"]: tool for tool in self.admin.items(f"{self.path}/tools")}


class Gateway(Resource):
    def create_upstream(self, **body):
        """Add an Upstream of any kind."""
        collection = f"{self.path}/upstreams"
        created = expect(self.admin.post(collection, body), 201)
        return Upstream(self.admin, collection, created["upstreamId"], created)

    def add(self, server, name="up", *, mcp=None, **members):
        """Add an MCP server (anything with a `url`) and check that it was discovered."""
        mcp = {"endpoint": server.url, **(mcp or {})}
        upstream = self.create_upstream(name=name, kind="MCP", mcp=mcp, **members)
        assert "initialCatalogFailure" not in upstream, upstream["initialCatalogFailure"]
        return upstream

    def create_key(self, **members):
        return self.admin.create_key(grant(self), **members)

    @cached_property
    def token(self):
        """The token of a key for this Gateway, made on first use."""
        return self.create_key()["token"]

    def endpoint(self, server=None):
        """The MCP endpoint, on another replica if one is given."""
        return f"{(server or self.admin).url}{DATA_PREFIX}/gateways/{self.id}/mcp"

    def agent(self, version=MODERN, *, token=None, server=None, **options):
        return Agent(self.endpoint(server), token or self.token, version, **options)
