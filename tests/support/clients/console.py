"""A user of the console without a browser. It sends forms as a browser would."""

import html
import re
from html.parser import HTMLParser

import httpx2

from tests.support.clients.http import NO_AUTHORITIES
from tests.support.processes import PATIENCE


class FormValues(HTMLParser):
    """What the page's main form would send untouched."""

    def __init__(self, text):
        super().__init__()
        self.values, self.open, self.in_form, self.templates = {}, None, False, 0
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.templates += tag == "template"
        if tag == "form":
            self.in_form = "form" in given.get("class", "").split()
        elif not self.in_form or self.templates:
            return
        elif tag in ("select", "textarea"):
            self.open = tag, given["name"]
        elif tag == "option" and ("selected" in given or self.open[1] not in self.values):
            self.values[self.open[1]] = [given["value"]]
        elif tag == "input" and (given["type"] not in ("checkbox", "radio") or "checked" in given):
            default = "on" if given["type"] == "checkbox" else ""
            self.values.setdefault(given["name"], []).append(given.get("value", default))

    def handle_endtag(self, tag):
        self.templates -= tag == "template"
        if tag in ("select", "textarea"):
            self.open = None

    def handle_data(self, text):
        if self.open and self.open[0] == "textarea":
            self.values[self.open[1]] = [text.removeprefix("\n")]


class Console:
    def __init__(self, server, **options):
        self.http = httpx2.Client(
            base_url=f"{server.url}/admin/",
            follow_redirects=True,
            timeout=PATIENCE,
            trust_env=False,
            verify=NO_AUTHORITIES,
            **options,
        )

    @classmethod
    def of_operator(cls, server):
        return cls(server).log_in("admin", operator_password(server))

    def log_in(self, name, password):
        response = self.submit("login/", username=name, password=password)
        assert "topbar" in response.text, words(response)
        return self

    def get(self, path, **params):
        return self.http.get(path, params=params or None)

    def open(self, path):
        """The values of the form on a page."""
        response = self.get(path)
        assert response.status_code == 200, words(response)
        return FormValues(response.text).values

    def submit(self, path, opened=None, /, **changes):
        """Send a page's form with these changes. None unticks a box."""
        values = (opened or self.open(path)) | changes
        return self.http.post(path, data={k: v for k, v in values.items() if v is not None})

    def create_user(self, name, role):
        """A new user of the tenant that this one is looking at, and their password."""
        return name, secret(self.submit("users/new/", name=name, role=role))


def operator_password(server):
    if not hasattr(server, "password"):
        printed = re.search(r"Login +admin / (\S+)", server.output)
        server.password = printed[1] if printed else server.run("password").stdout.strip()
    return server.password


def words(response):
    """The text of a page's body."""
    body = response.text.partition("<main")[2].partition("</main>")[0] or response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", f"<{body}")).split())


def faults(response):
    """Each field that has an error beside it, by name."""
    found = re.findall(r'class="fault" id="id_([^"]*)_error">([^<]*)', response.text)
    return {name: html.unescape(fault) for name, fault in found}


def secret(response):
    shown = re.search(r"data-shown-once><code[^>]*>([^<]*)", response.text)
    assert shown, words(response)
    return shown[1]
