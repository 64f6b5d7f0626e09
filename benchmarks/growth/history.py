"""Adds what a configuration file cannot: keys, sign-ins, gathers, an audit trail and logged calls.

Run as `KEYS CALLS`, with a server's environment. Prints the id of the largest record of each kind,
the tokens of the Gateway that half of the keys use, and the console's routes.
"""

import json
import random
import re
import sys

from tests.support.crowd import TEAMS, log_calls, set_up_django


def fill(key_count: int, call_count: int) -> dict[str, object]:
    from django.db import transaction
    from django.utils import timezone

    from gateways.actions.keys import key_token, random_secret
    from gateways.models import AgentKey, AuditEntry, Gateway, Grant, Person, Tenant, token_digest
    from gateways.people.models import Affiliation, SubjectGrant
    from repocontext.models import Gather, Repo
    from upstreams.models import Upstream

    tenant, people = Tenant.operators(), list(Person.objects.all())
    gateways, large = list(Gateway.objects.all()), Upstream.objects.get(name="large")
    keys = [
        AgentKey(tenant=tenant, name=f"agent-{n}", owner=people[n % len(people)])
        for n in range(key_count)
    ]
    busy, tokens = Gateway.objects.get(name="Busy"), []
    for key in keys[1::2]:
        tokens.append(key_token(key.pk, random_secret(key.pk)))
        key.digest = token_digest(tokens[-1])
    grants = [
        Grant(key=key, gateway=busy if key.digest else random.choice(gateways), actions=["use"])
        for key in keys[1:]
    ]
    grants += [Grant(key=keys[0], gateway=gateway, actions=["use"]) for gateway in gateways]
    groups = [
        Affiliation(person=person, group=group)
        for person in people
        for group in ("staff", *random.sample(TEAMS, 3))
    ]
    trail = [
        AuditEntry(tenant=tenant, actor="user admin", action="changed", target_name=key.name)
        for key in keys * (call_count // 10 // key_count)
    ]
    first = Gather.objects.filter(status="PUBLISHED").latest("number")
    outcome = ("status", "outcome", "stamp", "commit", "manifest", "gathered_at", "labels")
    with transaction.atomic():
        for rows in (keys, grants, groups, trail):
            type(rows[0]).objects.bulk_create(rows)
        for person in people:
            person.name, person.email = f"User {person.subject}", f"{person.subject}@example.test"
            person.seen_at = timezone.now()
            person.save()
        # The other repos are listed as if they had been gathered too.
        for gather in Gather.objects.exclude(repo=first.repo):
            Gather.objects.filter(pk=gather.pk).update(**{n: getattr(first, n) for n in outcome})
            Repo.objects.filter(pk=gather.repo_id).update(current=gather)
    log_calls(list(Upstream.objects.all()), keys, call_count)
    return {
        "gateways": large.gateway_id,
        "upstreams": large.pk,
        "surface": Upstream.objects.get(name="records").pk,
        "keys": keys[0].pk,
        "people": people[0].pk,
        "grants": SubjectGrant.objects.earliest("pk").pk,
        "repos": first.repo_id,
        "calls": 1,
        "busy": busy.pk,
        "callers": tokens,
    }


def console_routes() -> list[str]:
    """With * for an id."""
    from gateways.console.site import console

    return [re.sub("<[^>]*>", "*", entry.route) for entry in console.nav_items]


if __name__ == "__main__":
    set_up_django()
    random.seed(1)
    print(json.dumps([fill(*map(int, sys.argv[1:])), console_routes()]))
