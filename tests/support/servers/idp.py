"""An OpenID Connect provider on loopback, as strict as Microsoft Entra ID.

It has no client registration, demands `scope` in every request, rejects `resource`, gives each
application its own `sub` for a user, publishes keys without `alg`, and rotates refresh tokens.
"""

import base64
import hashlib
import html
import secrets
import time
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.servers.sockets import LoopbackServer

CLIENT_ID = "5f0c1b52-7d3e-4a61-9b0f-2c8e6d4a7b19"
CLIENT_SECRET = "a~secret+with/odd=characters"
AUDIENCE = "api://context-gateway"


class Refusal(Exception):
    def __init__(self, error, description):
        self.members = {"error": error, "error_description": description}


class IdentityProvider(LoopbackServer):
    """`users` holds each account's claims by its login, and may be changed at any time."""

    def __init__(self):
        super().__init__()
        self.issuer = f"{self.origin}/directory/v2.0"
        self.users = {}
        self.redirect_uris = set()
        self.id_token_changes = {}
        self.user_info = {}
        self.rejects_prompt = self.refreshes_without_id_token = False
        self.keys = {}
        self._codes, self._refresh_tokens = {}, {}
        self.rotate_key()

    def env(self, *, application=True, **more):
        """A gateway's settings. Without an application, it only checks access tokens."""
        values = {
            "ISSUER": self.issuer,
            "AUDIENCE": AUDIENCE,
            "USER_ID_CLAIM": "oid",
            "ROLE_MAPPINGS": "Everyone=gateway_user,Admins=gateway_admin,Auditors=gateway_viewer",
            **({"CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET} if application else {}),
        }
        return {f"CONTEXTGW_OIDC_{name}": value for name, value in (values | more).items()}

    def add_user(self, *groups, **claims):
        """Returns the login, which is the user id as well."""
        login = f"user-{secrets.token_hex(4)}"
        self.users[login] = {
            "oid": login,
            "name": f"Test {login}",
            "preferred_username": f"{login}@example.com",
            "groups": list(groups),
            **claims,
        }
        return login

    def rotate_key(self):
        self.key_id = secrets.token_hex(8)
        self.keys[self.key_id] = rsa.generate_private_key(65537, 2048)

    def claims(self, login, **changes):
        """In `changes`, None removes a claim."""
        now = int(time.time())
        usual = {"iss": self.issuer, "aud": AUDIENCE, "iat": now, "nbf": now, "exp": now + 3600}
        claims = usual | {"sub": secrets.token_urlsafe(16)} | self.users[login] | changes
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, login, **changes):
        claims = self.claims(login, **changes)
        return jwt.encode(claims, self.keys[self.key_id], "RS256", {"kid": self.key_id})

    def received(self, endpoint):
        return [one for one in self.requests if urlsplit(one.path).path.endswith(f"/{endpoint}")]

    def handle(self, request):
        url = urlsplit(request.path)
        pages = {
            "/directory/v2.0/.well-known/openid-configuration": self._configuration,
            "/directory/keys": self._keys,
            "/directory/authorize": self._authorize,
            "/directory/token": self._token,
            "/directory/userinfo": lambda request, _: request.send(200, self.user_info),
        }
        if url.path not in pages:
            return request.send(404)
        try:
            return pages[url.path](request, dict(parse_qsl(f"{url.query}&{request.body.decode()}")))
        except Refusal as refusal:
            return request.send(400, refusal.members)

    def _configuration(self, request, _):
        endpoints = {
            "authorization_endpoint": "authorize",
            "token_endpoint": "token",
            "jwks_uri": "keys",
            "userinfo_endpoint": "userinfo",
        }
        document = {
            "issuer": self.issuer,
            "scopes_supported": ["openid", "profile", "email", "offline_access"],
            "token_endpoint_auth_methods_supported": ["client_secret_post", "client_secret_basic"],
            **{name: f"{self.origin}/directory/{page}" for name, page in endpoints.items()},
        }
        request.send(200, document)

    def _keys(self, request, _):
        public = jwt.algorithms.RSAAlgorithm.to_jwk
        keys = [
            {"kid": key_id, "use": "sig", **public(key.public_key(), as_dict=True)}
            for key_id, key in self.keys.items()
        ]
        request.send(200, {"keys": keys})

    def _check(self, form):
        if "resource" in form:
            raise Refusal("invalid_request", "The resource parameter is not supported.")
        if not form.get("scope"):
            raise Refusal("invalid_request", "The request must contain a scope.")

    def _authorize(self, request, form):
        self._check(form)
        if form.get("client_id") != CLIENT_ID or form["redirect_uri"] not in self.redirect_uris:
            raise Refusal("invalid_request", "Unknown application or redirect URI.")
        if request.verb == "GET":
            page = (
                f'<form method="post" action="{html.escape(request.path)}">'
                '<label>Account <input name="login"></label><button>Next</button></form>'
            )
            return request.send(200, page.encode(), {"Content-Type": "text/html"})
        if self.rejects_prompt and "prompt" in form:
            answer = {"error": "invalid_request"}
        elif form.get("login") in self.users:
            answer = {"code": secrets.token_urlsafe(24)}
            self._codes[answer["code"]] = form
        else:
            answer = {"error": "access_denied", "error_description": "No such <b>account</b>."}
        target = f"{form['redirect_uri']}?{urlencode(answer | {'state': form['state']})}"
        return request.send(302, headers={"Location": target})

    def _token(self, request, form):
        self._check(form)
        basic = base64.b64decode(request.headers.get("Authorization", "")[6:]).decode()
        if tuple(map(unquote, basic.split(":"))) != (CLIENT_ID, CLIENT_SECRET):
            raise Refusal("invalid_client", "Wrong client secret.")
        if form["grant_type"] == "refresh_token":
            asked = self._refresh_tokens.pop(form["refresh_token"], {})
        else:
            asked = self._codes.pop(form["code"], {})
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            proof = base64.urlsafe_b64encode(digest).decode().rstrip("="), form["redirect_uri"]
            if proof != (asked.get("code_challenge"), asked.get("redirect_uri")):
                asked = {}
        if (login := asked.get("login")) not in self.users:
            raise Refusal("invalid_grant", "The grant is unknown, used or revoked.")
        claims = {"aud": CLIENT_ID, "nonce": asked.get("nonce")} | self.id_token_changes
        answer = {
            "token_type": "Bearer",
            "access_token": "for-another-service",
            "id_token": self.token(login, **claims),
        }
        if self.refreshes_without_id_token and form["grant_type"] == "refresh_token":
            del answer["id_token"]
        if "offline_access" in form["scope"].split():
            answer["refresh_token"] = f"idp-refresh-{secrets.token_urlsafe(24)}"
            self._refresh_tokens[answer["refresh_token"]] = {"login": login}
        request.send(200, answer)
