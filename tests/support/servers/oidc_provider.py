"""The npm package `oidc-provider`, a certified OpenID Connect provider, and a browser for it."""

import json
import secrets

from tests.support.clients.people import Visitor
from tests.support.outside import NODE_SOURCES, node_modules
from tests.support.processes import Process, free_port, is_listening

CLIENT = {"client_id": "gateway", "client_secret": "a-secret-for-the-tests"}
STANDARD = {"refreshTokens": "standard", "ignoresPrompt": False, "tokenFailure": None}


class OidcProvider:
    def __init__(self, folder):
        self.port = free_port()
        self.origin = self.issuer = f"http://127.0.0.1:{self.port}"
        self._file = folder / "provider.json"
        self._settings = {"modules": str(node_modules()), "port": self.port, "accounts": {}}

    def env(self):
        values = {
            "ISSUER": self.issuer,
            "ROLE_MAPPINGS": "Everyone=gateway_user,Admins=gateway_admin",
            **{name.upper(): value for name, value in CLIENT.items()},
        }
        return {f"CONTEXTGW_OIDC_{name}": value for name, value in values.items()}

    def serve(self, server):
        """The provider's process, with this gateway as its one client."""
        client = CLIENT | {"redirect_uris": [f"{server.url}/oauth/callback"]}
        self.configure(client=client, **STANDARD)
        process = Process(["node", NODE_SOURCES / "oidc-provider.mjs", self._file])
        process.wait_until(lambda: is_listening(self.port))
        return process

    def configure(self, **changes):
        self._settings |= changes
        self._file.write_text(json.dumps(self._settings))

    def add_user(self, *groups, **claims):
        login = f"user-{secrets.token_hex(4)}"
        usual = {"email": f"{login}@example.com", "email_verified": True, "groups": list(groups)}
        self.set_account(login, usual | claims)
        return login

    def set_account(self, login, claims):
        """None disables it."""
        self.configure(accounts=self._settings["accounts"] | {login: claims})


class OidcVisitor(Visitor):
    def answer_provider(self, page):
        prompt = "login" if 'name="login"' in page.text else "consent"
        return {"prompt": prompt, "login": self.login, "password": "any"}
