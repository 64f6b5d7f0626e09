from mcp_endpoint.catalog.search import Document, SearchIndex


def index(tools):
    """`tools` maps an exposed name to its description, or to that and its parameters."""
    return SearchIndex(
        [
            Document(name, name.split("__")[1], *((text, "") if isinstance(text, str) else text))
            for name, text in tools.items()
        ]
    )


def test_a_word_in_a_name_outranks_it_anywhere_else():
    long_name = "a__" + "_".join(f"word{n}" for n in range(30)) + "_invoice"

    found = index({"a__pay": ("invoice " * 50, "invoice " * 50), long_name: ""}).search("invoices")

    assert found.names == [long_name, "a__pay"]


def test_the_exposed_name_comes_first_and_then_the_original_one():
    tools = index({"a__get": "", "a__Get": "", "b__a__get": "", "a__get_a_get": "get a get"})

    assert tools.search("a__get").names[:2] == ["a__get", "a__Get"]
    assert tools.search("get_a_get").names[0] == "a__get_a_get"


def test_words_are_found_in_any_spelling_of_a_name():
    tools = index({"a__listOpenPRs": "", "a__HTTPHeaders": "", "a__sync": "Syncs with GitHub"})

    assert tools.search("listing").names == tools.search("PRs").names == ["a__listOpenPRs"]
    assert tools.search("header").names == tools.search("http").names == ["a__HTTPHeaders"]
    assert tools.search("github").names == tools.search("GITHUB").names == ["a__sync"]


def test_words_are_found_in_any_script():
    tools = index({"a__zh": "查询火车票信息", "a__ru": "Поиск билетов", "a__hi": "टिकट खोजें"})

    for query, name in {"火车": "a__zh", "поиск": "a__ru", "टिकट": "a__hi"}.items():
        assert tools.search(query).names == [name]


def test_stop_words_match_only_when_there_is_nothing_else():
    tools = index({"x__turn_off": "the light", "x__turn_on": "the light", "x__who": "the user"})

    assert tools.search("turn on the light").names == ["x__turn_on", "x__turn_off"]
    assert tools.search("who is").names == ["x__who"]


def test_parameters_lift_a_match_but_make_none():
    tools = index({"a__one": "send", "a__two": ("send", "channel"), "a__zed": ("", "channel")})

    assert tools.search("send channel").names == ["a__two", "a__one"]


def test_ties_go_by_name_and_every_visible_match_is_counted():
    names = [f"a__t{n:03}" for n in range(150)]
    tools = index(dict.fromkeys(reversed(names), "same"))

    for query in ("same", "*"):
        assert (tools.search(query).names, tools.search(query).matched) == (names[:100], 150)
        narrowed = tools.search(query, visible=set(names[140:]))
        assert (narrowed.names, narrowed.matched) == (names[140:], 10)


def test_nothing_matches_punctuation_or_an_empty_catalog():
    assert index({"a__b": "c"}).search("?!").matched == index({}).search("x").matched == 0
