from tests.support.clients.console import Console
from tests.support.crowd import crowd
from tests.support.routes import survey_routes


def test_no_page_takes_more_queries_for_more_rows(start_server):
    server = start_server()
    counts = []
    for size in (3, 160):
        crowd(server, upstreams=size, keys=size, calls=size * 15)
        counts.append({route: page.get("queries") for route, page in survey_routes(server).items()})

    few, many = counts
    assert {
        route: (few[route], count) for route, count in many.items() if count != few[route]
    } == {}
    assert few["/admin/keys/"] > 0
    exported = Console.of_operator(server).get("calls/export/").text.splitlines()
    assert len(set(exported)) == len(exported) == 1 + 163 * 15
