"""Warnings about records that a finished index lacks, or holds only in part."""

from collections.abc import Iterator

from django.template.defaultfilters import pluralize

from upstreams.surfaces.models import EntityIndex


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{pluralize(number)}"


def missing_records(index: EntityIndex) -> Iterator[str]:
    """Warnings that apply to every answer about the entity."""
    if index.unreadable:
        yield f"{counted(index.unreadable, f'{index.entity} record')} could not be read."
    if index.orphans:
        yield orphans_left_out(index.entity, index.orphans)


def orphans_left_out(entity: str, number: int) -> str:
    return (
        f"Left out: {counted(number, 'key')} that may be either {entity} records or sub-keys. "
        "The data model can settle that with ids_hold_separator."
    )


def mistyped_fields(entity: str, counts: dict[str, int]) -> Iterator[str]:
    for name, number in sorted(counts.items()):
        yield (
            f"The field {name} of {counted(number, f'{entity} record')} does not fit the data "
            "model, so queries treat it as absent there."
        )


def all_gaps(index: EntityIndex) -> list[str]:
    return [*missing_records(index), *mistyped_fields(index.entity, index.mistyped_by_field)]
