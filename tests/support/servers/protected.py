"""An OAuth-protected MCP server on the official SDK, which rotates refresh tokens."""

import asyncio
import secrets
import time
from collections import defaultdict
from contextlib import contextmanager
from urllib.parse import urlencode

from tests.support.clients.http import expect, http
from tests.support.processes import free_port
from tests.support.servers.sdk_upstream import serve_sdk


class Accounts:
    """The SDK's `OAuthAuthorizationServerProvider`. Reusing a refresh token ends its account."""

    def __init__(self, origin):
        self.origin = origin
        self.lifetime = 3600
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.pending, self.spent = {}, {}
        self.refreshes = defaultdict(int)
        self.presented = set()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        ticket = secrets.token_hex(8)
        self.pending[ticket] = client, params
        return f"{self.origin}/login?ticket={ticket}"

    def approve(self, ticket, name):
        from mcp.server.auth.provider import AuthorizationCode

        client, params = self.pending.pop(ticket)
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(
            **params.model_dump(exclude={"state"}),
            code=code,
            client_id=client.client_id,
            subject=name,
            expires_at=time.time() + 300,
        )
        return f"{params.redirect_uri}?{urlencode({'code': code, 'state': params.state})}"

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue(self.codes.pop(authorization_code.code))

    async def load_refresh_token(self, client, refresh_token):
        if name := self.spent.get(refresh_token):
            self.refreshes[name] += 1
            self.withdraw(name)
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.spent[refresh_token.token] = name = refresh_token.subject
        self.refreshes[name] += 1
        self.withdraw(name)
        await asyncio.sleep(0.3)  # long enough for other workers to want a refresh too
        return self.issue(refresh_token)

    async def load_access_token(self, token):
        self.presented.add(token)
        return self.access.get(token)

    def issue(self, grant):
        from mcp.server.auth.provider import AccessToken, RefreshToken
        from mcp.shared.auth import OAuthToken

        terms = grant.model_dump(include={"client_id", "scopes", "subject", "resource"})
        access, refresh = f"access-{secrets.token_hex(8)}", f"refresh-{secrets.token_hex(8)}"
        expiry = int(time.time()) + self.lifetime + 1
        self.access[access] = AccessToken(token=access, expires_at=expiry, **terms)
        self.refresh[refresh] = RefreshToken(token=refresh, **terms)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)

    def withdraw(self, name, *, access_only=False):
        for tokens in [self.access] if access_only else [self.access, self.refresh]:
            for token in [token for token, held in list(tokens.items()) if held.subject == name]:
                del tokens[token]


@contextmanager
def serve_protected():
    """Yields its `Accounts`, with a `url`. The tool `mine` names the account and counts calls."""
    from mcp.server.auth.middleware.auth_context import get_access_token
    from mcp.server.auth.settings import AuthSettings
    from mcp.server.mcpserver import MCPServer
    from starlette.responses import HTMLResponse, RedirectResponse

    port = free_port()
    accounts = Accounts(f"http://127.0.0.1:{port}")
    accounts.url, accounts.calls = f"{accounts.origin}/mcp", defaultdict(int)
    settings = AuthSettings(
        issuer_url=accounts.origin,
        resource_server_url=accounts.url,
        validate_token_resource=True,
        required_scopes=["notes"],
        client_registration_options={"enabled": True},
    )
    server = MCPServer("notes", auth_server_provider=accounts, auth=settings, log_level=None)

    @server.tool(annotations={"readOnlyHint": True}, structured_output=False)
    def mine() -> str:
        """Your own notes."""
        name = get_access_token().subject
        accounts.calls[name] += 1
        return f"notes of {name}"

    @server.resource("notes://diary")
    def diary() -> str:
        return f"diary of {get_access_token().subject}"

    @server.custom_route("/login", ["GET", "POST"])
    async def login(request):
        if request.method == "GET":
            return HTMLResponse('<form method="post"><input name="name"><button>Allow</button>')
        name = (await request.form())["name"]
        return RedirectResponse(accounts.approve(request.query_params["ticket"], name), 303)

    with serve_sdk(server, port=port):
        yield accounts


def begin(browser, link):
    """Open a connect link and confirm. Returns the provider's address that this leads to."""
    page = browser.go(link) if hasattr(browser, "go") else browser.get(link)
    assert page.status_code == 200, page.text
    token = {"csrfmiddlewaretoken": browser.http.cookies["csrftoken"]}
    answer = browser.http.post(link, data=token, follow_redirects=False)
    assert answer.status_code == 302, answer.text.partition("<main")[2]
    return answer.headers["location"]


def sign_in_there(address, name):
    """Sign in at the provider. Returns the gateway's callback address, not yet opened."""
    login = http.get(address)
    expect(login, 302)
    return http.post(login.headers["location"], data={"name": name}).headers["location"]


def connect(browser, link, name):
    page = browser.get(sign_in_there(begin(browser, link), name))
    assert page.status_code == 200, page.text.partition("<main")[2]
    return page
