"""Telling records from sub-keys: both `user:1` and `user:1:prefs` match `user:{id}`."""

from typing import Any

from upstreams.surfaces.datamodel.entities import IndexShape
from upstreams.surfaces.datamodel.records import (
    InvalidRecord,
    NotARecord,
    Record,
    RedisValue,
    id_text,
    key_text,
    members_of,
    to_record,
)


class SubKey(NotARecord):
    """A key that is left out because its id would hold a separator.

    It may be a record after all if it `has_record_fields`, or while its `parent` is absent.
    """

    def __init__(self, parent: bytes | None = None, *, has_record_fields: bool = False) -> None:
        reason = "Its id would hold the separator, so it is taken for a sub-key."
        super().__init__(reason + (" It has a record's fields." if has_record_fields else ""))
        self.parent = parent
        self.has_record_fields = has_record_fields


def record_at(shape: IndexShape, key: bytes, stored: RedisValue) -> Record:
    """The record at a key that matches the template. Raises InvalidRecord if there is none."""
    parent = shape.template.parent_of(key, shape.template.separators)
    if parent and shape.ids_hold_separator is None:
        raise_if_sub_key(shape, key, parent, stored)
    elif parent and not shape.ids_hold_separator:
        raise SubKey
    record = to_record(shape, stored)
    key_text(key)
    return record


def raise_if_sub_key(shape: IndexShape, key: bytes, parent: bytes, stored: RedisValue) -> None:
    """Decide by its content whether a key with an extra separator is a sub-key."""
    try:
        members = members_of(stored)
    except NotARecord:
        raise SubKey from None
    except InvalidRecord:
        raise SubKey(parent) from None
    named = keys_named_by(shape, members)
    if key in named:
        return
    modelled = {field.name for field in shape.fields}
    content = modelled.difference(shape.key_fields)
    if parent in named or (content and modelled.isdisjoint(members)):
        raise SubKey
    if level_above := shape.template.parent_of(key, shape.template.level_separators):
        shared = len(content.intersection(members))
        if shared and 2 * shared >= min(len(content), len(members)):
            raise SubKey(has_record_fields=True)
        raise SubKey(level_above)


def keys_named_by(shape: IndexShape, members: dict[str, Any]) -> set[bytes]:
    """The keys that can be built from a record's own id and key fields."""
    texts = {}
    for name in members.keys() & {"id", *shape.key_fields}:
        value = members[name]
        if text := value.decode(errors="replace") if isinstance(value, bytes) else id_text(value):
            texts[name] = text
    keys = [key for text in texts.values() for key in shape.template.keys_for(text)]
    return {key.encode() for key in [*keys, shape.template.filled_with(texts)]}
