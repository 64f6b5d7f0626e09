"""Policies are structs in Python, and in the column just the JSON that was given."""

import json

import pytest
from django.db.models import TextField
from django.db.models.functions import Cast

from gateways.models import Gateway, Tenant
from upstreams.api.documents import ToolPolicySerializer
from upstreams.models import Upstream


@pytest.mark.parametrize(
    "document",
    [
        {"enabled": True, "allowAbsent": False},
        {"enabled": False, "redact": ["$.b", "$..a"], "cache": {"ttlSeconds": 5}},
        {"compression": {"capture": "NEVER"}},
        {"compression": {"ttlSeconds": 86_400}},
    ],
)
def test_a_policy_is_stored_and_shown_as_it_was_given(db, document):
    policy = ToolPolicySerializer().run_validation(document)
    gateway = Gateway.objects.create(tenant=Tenant.operators(), name="a")
    rows = Upstream.objects.filter(pk=gateway.upstreams.create(tool_policies={"echo": policy}).pk)

    column = rows.values_list(Cast("tool_policies", TextField()), flat=True).get()
    assert json.loads(column) == {"echo": document}
    assert rows.get().policy_of("echo") == policy
    assert ToolPolicySerializer(policy).data == document
