import json
import re

from tests.support.clients.agent import meta
from tests.support.outside import run
from tests.support.processes import clean_env


def test_the_demo_shows_the_cache_a_handle_and_search(start_server):
    lines = re.findall(r"^ *(curl .*tools/call.*)$", start_server("--demo").output, re.MULTILINE)

    def follow(tool):
        (line,) = [line for line in lines if tool in line]
        return json.loads(run("sh", "-c", line, env=clean_env()))["result"]

    follow("get_issue")
    assert meta(follow("get_issue"), "invocation")["cache"]["status"] == "hit"
    assert follow("list_issues")["structuredContent"]["items"] == 2000
    assert follow("search_tools")["structuredContent"]["tools"][0]["name"] == "tracker__list_issues"
