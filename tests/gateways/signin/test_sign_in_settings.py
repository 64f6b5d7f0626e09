import sys

import pytest

from gateway_project import environment
from tests.support.outside import run
from tests.support.processes import clean_env


def test_a_role_mapping_may_name_an_ldap_group():
    text = "CN=Dev,OU=Groups = gateway_user, /ops=gateway_admin,"
    assert environment.role_mappings(text) == [
        ("CN=Dev,OU=Groups", "gateway_user"),
        ("/ops", "gateway_admin"),
    ]


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (environment.role_mappings, "staff"),
        (environment.role_mappings, "=gateway_user"),
        (environment.role_mappings, "staff=gateway_users,ops=gateway_admin"),
        (environment.role_mappings, "staff=user,ops=gateway_admin"),
        (environment.secure_url, "http://idp.example.com"),
        (environment.secure_url, "http://127.0.0.1.example.com"),
        (environment.secure_url, "https://"),
        (environment.audiences, "api://redis-iris"),
    ],
)
def test_a_mistaken_setting_is_refused(parse, text):
    with pytest.raises(ValueError, match=r"must|shared"):
        parse(text)


def test_a_worker_without_sign_in_loads_no_library_for_it(tmp_path):
    program = (
        "import sys, gateway_project.asgi, gateway_project.urls;"
        "print(sorted({'authlib', 'joserfc', 'jwt'} & set(sys.modules)))"
    )
    printed = run(sys.executable, "-c", program, env=clean_env(CONTEXTGW_DATA_DIR=tmp_path))
    assert printed.strip() == "[]"
