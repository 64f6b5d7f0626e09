"""People: their grants and records over REST, their browsers, and their MCP clients."""

import secrets
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from authlib.oauth2.rfc7636 import create_s256_code_challenge

from tests.support.clients.console import Console, FormValues
from tests.support.clients.http import expect, http


def apply(gateway, idp, terms=(), **holder):
    """Grant the Gateway to a `subject` or a `group`. `terms=None` removes the grant."""
    terms = None if terms is None else {"actions": ["use"], **dict(terms)}
    body = {
        "issuer": idp.issuer,
        "product": "context-gateway",
        "grants": {"gateway": {gateway.id: terms}},
        **holder,
    }
    return expect(gateway.admin.post("/v1/subject-grants/apply", body), 200)


def person_path(admin, login):
    (person,) = admin.items("/people", search=login)
    return f"/people/{person['personId']}"


class Visitor(Console):
    """A person's browser, which signs in whenever the identity provider asks."""

    def __init__(self, server, idp, login):
        super().__init__(server)
        self.url, self.idp, self.login = server.url, idp, login

    def go(self, address, data=None, *, until=None):
        """Follow redirects within the gateway and the provider, but not to `until`."""
        address = urljoin(self.url, address)
        while True:
            method = "GET" if data is None else "POST"
            response = self.http.request(method, address, data=data, follow_redirects=False)
            if address.startswith(self.idp.origin) and response.status_code == 200:
                data = self.answer_provider(response)
                continue
            address, data = urljoin(address, response.headers.get("location", "")), None
            leaves = not address.startswith((f"{self.url}/", f"{self.idp.origin}/"))
            if not response.is_redirect or leaves or (until and until in address):
                return response

    def answer_provider(self, page):
        return {"login": self.login}

    def decide(self, address, decision="allow", **values):
        """Answer a consent page, and return the parameters that go back to the client."""
        page = self.go(address)
        assert "csrfmiddlewaretoken" in page.text, page.text
        answer = self.go(str(page.url), FormValues(page.text).values | {decision: ""} | values)
        return query_of(answer)


def query_of(redirect):
    return dict(parse_qsl(urlsplit(redirect.headers["location"]).query))


class OAuthClient:
    """An MCP client's side of OAuth, one step at a time. In `changes`, None drops a parameter."""

    redirect_uri = "http://127.0.0.1:1/callback"

    def __init__(self, gateway, client_id=None, **metadata):
        self.gateway, self.url = gateway, gateway.admin.url
        self.verifier = secrets.token_urlsafe(48)
        self.registration = {"client_id": client_id}
        if client_id is None:
            usual = {
                "client_name": "Test client",
                "redirect_uris": [self.redirect_uri],
                "token_endpoint_auth_method": "none",
            }
            registered = http.post(f"{self.url}/oauth/register", json=usual | metadata)
            self.registration = expect(registered, 201)

    def _parameters(self, values):
        usual = {
            "client_id": self.registration["client_id"],
            "resource": self.gateway["mcpEndpoint"],
        }
        return {name: value for name, value in (usual | values).items() if value is not None}

    def address(self, **changes):
        usual = {
            "response_type": "code",
            "redirect_uri": self.redirect_uri,
            "state": "the-state",
            "code_challenge": create_s256_code_challenge(self.verifier),
            "code_challenge_method": "S256",
        }
        return f"{self.url}/oauth/authorize?{urlencode(self._parameters(usual | changes))}"

    def post(self, endpoint, *, server=None, **form):
        url = server.url if server else self.url
        return http.post(f"{url}/oauth/{endpoint}", data=self._parameters(form))

    def redeem(self, code, **changes):
        usual = {"code_verifier": self.verifier, "redirect_uri": self.redirect_uri}
        return self.post("token", grant_type="authorization_code", code=code, **usual | changes)

    def refresh(self, tokens, **changes):
        token = tokens["refresh_token"]
        return self.post("token", grant_type="refresh_token", refresh_token=token, **changes)

    def sign_in(self, visitor):
        return expect(self.redeem(visitor.decide(self.address())["code"]), 200)
