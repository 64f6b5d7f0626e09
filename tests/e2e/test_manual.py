"""The manual, followed as it is written."""

import re

from tests.support.outside import ROOT, run
from tests.support.processes import clean_env

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shell_blocks(name):
    page = (ROOT / "docs" / f"{name}.md").read_text()
    return re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"


def test_the_rest_examples_work_in_one_shell(server, upstream):
    upstream.add_tool("get_forecast")
    pages = ["api", "endpoint", "cache", "search", "people", "logs"]
    script = "".join(block for name in pages for block in shell_blocks(name))
    script = script.replace("http://127.0.0.1:8000", server.url)
    script = script.replace("https://wiki.example.com/mcp", upstream.url)
    env = clean_env(**server.env)
    env["PATH"] = f"{server.program.parent}:{env['PATH']}"

    printed = run("bash", "-euo", "pipefail", "-c", script, env=env)

    assert upstream.received()[0].headers["Authorization"] == "Bearer the wiki token"
    assert '"changed":["tool_exposure_mode"]' in printed
