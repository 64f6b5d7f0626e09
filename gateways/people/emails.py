"""Finds people by email address.

A placeholder is a Person made by a grant to an address that nobody has signed in with yet.
"""

import re

from django.db.models import QuerySet

from gateways.core.errors import InvalidData
from gateways.models import Person

ENTER_USER_ID = "Enter the person's user id, which they find at /me/."
NOT_A_BARE_ADDRESS = re.compile(r"^mailto:|[<>]|@.*@|[.,;]$")


def filter_by_address(people: QuerySet[Person], column: str, address: str) -> list[Person]:
    if "@" not in address:
        return []
    # PostgreSQL alone would also take look-alikes, such as a dotless i for an i.
    found = people.filter(**{f"{column}__iexact": address}).order_by("pk")
    return [one for one in found if getattr(one, column).lower() == address.lower()]


def people_with_email(issuer: str, address: str) -> list[Person]:
    """Those who have signed in with this address, verified or not."""
    return filter_by_address(
        Person.objects.filter(issuer=issuer).exclude(seen_at=None), "email", address
    )


def placeholders_for(issuer: str, address: str) -> list[Person]:
    return filter_by_address(Person.objects.filter(issuer=issuer, seen_at=None), "subject", address)


def people_matching_placeholder(person: Person) -> list[Person]:
    """If this is a placeholder, those who have signed in with its address."""
    return [] if person.seen_at else people_with_email(person.issuer, person.subject)


def resolve_subject(issuer: str, name: str, *, removing: bool = False) -> str:
    """The user id of the person whom a user id or an email address names.

    A name that nobody has signed in with is returned as it is. Raises InvalidData if ambiguous.
    """
    if "@" not in name:
        return name
    exact = Person.objects.filter(issuer=issuer, subject=name).first()
    if exact and exact.seen_at:
        return name
    placeholder = exact or next(iter(placeholders_for(issuer, name)), None)
    if placeholder and removing:
        return placeholder.subject
    if not placeholder and NOT_A_BARE_ADDRESS.search(name):
        raise InvalidData({"/subject": "Enter one email address, with nothing around it."})
    signed_in = people_with_email(issuer, name)
    verified = [one.subject for one in signed_in if one.email_verified]
    if len(verified) > 1:
        raise InvalidData({"/subject": f"Several people have this address. {ENTER_USER_ID}"})
    if signed_in and not verified:
        fault = f"The identity provider has not verified this address. {ENTER_USER_ID}"
        raise InvalidData({"/subject": fault})
    if verified:
        return verified[0]
    return placeholder.subject if placeholder else name
