"""A data model that has passed validation."""

import re
import string
from dataclasses import dataclass
from functools import cached_property

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
# Punctuation that divides a key into levels. Ids seldom hold it, unlike "-", "_" and ".".
LEVEL_SEPARATORS = ":/|#"
# Raise it with any change to the tables or to what goes into them: indexes are then rebuilt.
INDEX_FORMAT = 2


@dataclass(frozen=True)
class KeyTemplate:
    text: str

    @cached_property
    def _literals(self) -> list[str]:
        return PLACEHOLDER.split(self.text)[::2]

    @property
    def placeholders(self) -> list[str]:
        return PLACEHOLDER.findall(self.text)

    @property
    def prefix(self) -> str:
        return self._literals[0]

    @property
    def is_composite(self) -> bool:
        return len(self._literals) > 2

    def key_of(self, record_id: str) -> str:
        """The id of a composite key is all of its text after the prefix."""
        return self.prefix + record_id + ("" if self.is_composite else self._literals[1])

    def keys_for(self, record_id: str) -> list[str]:
        """The keys that an id may stand for: it is either a key's variable part or a whole key."""
        return [key for key in (self.key_of(record_id), record_id) if self.matches(key.encode())]

    def filled_with(self, values: dict[str, str]) -> str:
        return PLACEHOLDER.sub(lambda placeholder: values.get(placeholder[1], ""), self.text)

    @cached_property
    def separators(self) -> bytes:
        """The colon, and the punctuation that ends the prefix."""
        last = self.prefix[-1]
        return f":{last}".encode() if last in string.punctuation else b":"

    @cached_property
    def level_separators(self) -> bytes:
        return bytes(each for each in self.separators if chr(each) in LEVEL_SEPARATORS)

    def parent_of(self, key: bytes, separators: bytes) -> bytes | None:
        """`user:1` for `user:1:prefs`. None for a matching key with no separator to spare."""
        first, *middle, last = (literal.encode() for literal in self._literals)
        body = key[len(first) : len(key) - len(last)]
        expected = sum(each in separators for each in b"".join(middle))
        if len(body) - len(body.translate(None, separators)) <= expected:
            return None
        positions = [position for position, each in enumerate(body) if each in separators]
        return first + body[: positions[expected]] + last

    def matches(self, key: bytes) -> bool:
        first, *middle, last = (literal.encode() for literal in self._literals)
        if not (key.startswith(first) and key.endswith(last)):
            return False
        position = len(first) + 1  # a placeholder stands for at least one character
        for literal in middle:
            if (found := key.find(literal, position)) < 0:
                return False
            position = found + len(literal) + 1
        return position <= len(key) - len(last)


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    index: str | None = None
    weight: float = 1.0
    no_stem: bool = False
    vector_dim: int = 0
    # The rest has no bearing on what the index holds.
    description: str = ""
    is_key_component: bool = False
    allowed_values: tuple[str, ...] = ()
    distance_metric: str = "cosine"
    source_field: str | None = None
    embedding_model: str | None = None
    redacted: bool = False  # set only in the model as one tool sees it

    @property
    def is_list(self) -> bool:
        return self.type == "list[str]"

    @cached_property
    def shape(self) -> "Field":
        return Field(self.name, self.type, self.index, self.weight, self.no_stem, self.vector_dim)


@dataclass(frozen=True)
class Link:
    """A field that holds the ids of another entity's records."""

    source_field: str
    target_template: KeyTemplate


@dataclass(frozen=True)
class Relationship:
    name: str
    target: str
    link: Link
    description: str = ""
    redacted: bool = False  # set only in the model as one tool sees it


@dataclass(frozen=True)
class IndexShape:
    """The parts of an entity that decide its index's content. Any change rebuilds the index."""

    template: KeyTemplate
    is_hash: bool
    fields: tuple[Field, ...]
    links: tuple[Link, ...]
    key_fields: tuple[str, ...] = ()
    ids_hold_separator: bool | None = None
    format: int = 1

    def has_same_keys_as(self, other: "IndexShape") -> bool:
        return all(
            getattr(self, name) == getattr(other, name)
            for name in ("template", "ids_hold_separator", "format")
        )

    def indexed(self, *kinds: str) -> list[Field]:
        return [field for field in self.fields if field.index in kinds]


@dataclass(frozen=True)
class Entity:
    name: str
    template: KeyTemplate
    is_hash: bool
    fields: dict[str, Field]
    relationships: dict[str, Relationship]
    description: str = ""
    ids_hold_separator: bool | None = None  # None: decided for each key, by its content
    # These are set only in the model as one tool sees it.
    keys_redacted: bool = False
    record_paths: tuple[str, ...] = ()  # to apply to each record, beside the tool's own

    @cached_property
    def key_fields(self) -> tuple[str, ...]:
        """The fields whose values its keys are made of."""
        components = {name for name, field in self.fields.items() if field.is_key_component}
        return tuple(sorted(components | (self.fields.keys() & self.template.placeholders)))

    def indexed(self, *kinds: str) -> list[Field]:
        return [field for field in self.fields.values() if field.index in kinds]

    @cached_property
    def shape(self) -> IndexShape:
        fields = sorted((field.shape for field in self.fields.values()), key=lambda f: f.name)
        links = sorted({each.link for each in self.relationships.values()}, key=repr)
        return IndexShape(
            self.template,
            self.is_hash,
            tuple(fields),
            tuple(links),
            self.key_fields,
            self.ids_hold_separator,
            INDEX_FORMAT,
        )


DataModel = dict[str, Entity]
