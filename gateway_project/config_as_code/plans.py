"""The plan of what applying a file would do, and the matching of entries to stored records."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar
from unicodedata import normalize

from django.db.models import Model
from rest_framework.serializers import Serializer

from gateway_project.config_as_code.entries import FileEntry, serializer_of
from gateway_project.config_as_code.yaml_io import Fault
from gateways.core.encryption import UnreadableSecrets, decrypt
from gateways.core.errors import InvalidData
from gateways.models import AuditEntry, Tenant, token_digest
from upstreams.catalog.diff import Difference, differences, escape_invisible

R = TypeVar("R", bound=Model)
Write = Callable[..., object]  # an action with all of its arguments but `actor`

SIGNS = {"create": "+", "update": "~", "delete": "-"}
REFERRED_ID = re.compile("(?:repo|cred)_[0-9a-f]{32}")
NEW_SECRET = Difference("/secrets", "(hidden)", "(changed)")


@dataclass(frozen=True)
class Variable:
    """A `${NAME}` in a secret member, and who is sent that secret."""

    name: str
    pointer: str
    read: bool
    destination: str

    def __str__(self) -> str:
        subject = f"${{{self.name}}}" + ("" if self.read else " is not read; this secret")
        return escape_invisible(f"{subject} goes to {self.destination}")


@dataclass(frozen=True)
class Step:
    action: str
    type: str
    name: str
    write: Write
    id: str | None = None  # which a new record has only if the file gives one
    revision: str = ""
    line: int | None = None
    differences: list[Difference] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)

    @property
    def title(self) -> str:
        return escape_invisible(f"{self.type} {self.name}")


@dataclass
class Plan:
    tenant: Tenant
    prune: bool
    steps: list[Step] = field(default_factory=list)
    notes: list[Fault] = field(default_factory=list)
    unchanged: int = 0
    applied: bool = False
    # Of repos and credentials, by id. The plan shows these, as a new record's id is not yet final.
    names: dict[str, str] = field(default_factory=dict)
    _reserved_ids: dict[type[Model], dict[str, Fault]] = field(default_factory=dict)
    _serializers: dict[type[Serializer[Any]], Serializer[Any]] = field(default_factory=dict)

    def validated(
        self, serializer: type[Serializer[Any]], document: dict[str, Any]
    ) -> dict[str, Any]:
        """Validate a request body. Serializers are reused, as creating one is slow."""
        if serializer not in self._serializers:
            self._serializers[serializer] = serializer(context={"tenant": self.tenant})
        return dict(self._serializers[serializer].run_validation(document))

    def add(
        self,
        entry: FileEntry,
        name: str,
        stored: R | None,
        draft: R,
        present: Callable[[R], dict[str, Any]],
        write: Write,
        *,
        destination: Callable[[str], str] = lambda place: "this gateway only",
    ) -> None:
        """A step that turns `stored` into `draft`, unless they are the same.

        `destination` says who is sent the secret at a JSON Pointer of the entry.
        """
        before, after = present(stored) if stored else {}, present(draft)
        if not stored:
            after = {member: value for member, value in after.items() if member in entry.members}
        found = [*map(self.with_record_names, differences(before, after))]
        if stored and hasattr(stored, "sealed_secrets") and secrets_of(stored) != secrets_of(draft):
            found.append(NEW_SECRET)
        outcome = "A stored secret is kept." if stored else "The member is left out."
        self.notes += [
            replace(each, detail=f"{each.detail} {outcome}") for each in entry.unresolved
        ]
        if not found:
            self.unchanged += 1
            return
        step = self.step("update" if stored else "create", draft, name, write)
        variables = [Variable(*each, destination(each.pointer)) for each in entry.references]
        step = replace(step, line=entry.node.line, differences=found, variables=variables)
        if not stored:
            is_reserved = draft.pk in self._reserved_ids.get(type(draft), ())
            step = replace(step, revision="", id=step.id if is_reserved else None)
        self.steps.append(step)

    def delete(self, record: Model, name: str, write: Write) -> None:
        self.steps.append(self.step("delete", record, name, write))

    def step(self, action: str, record: Model, name: str, write: Write) -> Step:
        record_id = record.pk if isinstance(record.pk, str) else None
        revision = getattr(record, "revision", "")
        return Step(action, str(record._meta.verbose_name), name, write, record_id, revision)

    def with_record_names(self, difference: Difference) -> Difference:
        def named(text: str | None) -> str | None:
            return text and REFERRED_ID.sub(
                lambda found: escape_invisible(self.names.get(found[0], found[0])), text
            )

        return Difference(difference.pointer, named(difference.before), named(difference.after))

    def with_defaults(
        self, values: dict[str, Any], document: type[Serializer[Any]], blank: Model
    ) -> dict[str, Any]:
        """When pruning, a member that the file leaves out goes back to what a new record has."""
        if not self.prune:
            return values
        sources = {member.source for member in serializer_of(document).fields.values()}
        names = [column.name for column in blank._meta.fields if column.name in sources]
        return {name: getattr(blank, name) for name in names} | values

    def reserve_id(self, model: type[Model], record_id: str, refusal: Fault) -> None:
        reserved = self._reserved_ids.setdefault(model, {})
        if reserved.setdefault(record_id, refusal) is not refusal:
            raise InvalidData({"": f"Line {reserved[record_id].line} has the same id."})

    def unavailable_ids(self) -> Iterator[Fault]:
        """Faults for reserved ids that are in use, or were once another tenant's.

        An id carries its call log and its URL with it.
        """
        others = AuditEntry.objects.exclude(tenant=self.tenant).values_list("target_id", flat=True)
        for model, reserved in self._reserved_ids.items():
            held = model._default_manager.filter(pk__in=reserved).values_list("pk", flat=True)
            yield from (reserved[each] for each in {*held, *others.filter(target_id__in=reserved)})

    @property
    def digest(self) -> str:
        steps = [(s.action, s.title, s.id, s.revision, s.differences) for s in self.steps]
        return token_digest(repr(steps))

    @property
    def summary(self) -> str:
        if not self.steps:
            return f"Nothing to change; {self.unchanged:,} unchanged."
        counts = Counter(step.action for step in self.steps)
        form = "{:,} {}d" if self.applied else "{:,} to {}"
        parts = [form.format(counts[action], action) for action in SIGNS if counts[action]]
        return f"{', '.join(parts)}; {self.unchanged:,} unchanged."


class Matcher(Generic[R]):
    """Finds the stored record that an entry stands for: by its id, or else by its key."""

    def __init__(
        self,
        plan: Plan,
        model: type[R],
        stored: Iterable[R],
        *,
        id_member: str,
        key: str,
        unique: bool,
    ) -> None:
        self.plan, self.model, self.id_member = plan, model, id_member
        self.key, self.unique = key, unique
        self.unmatched = {record.pk: record for record in stored}
        self._by_key: dict[str, list[R]] = defaultdict(list)
        for record in self.unmatched.values():
            self._by_key[normalize("NFC", getattr(record, key))].append(record)
        self._keys: dict[str, FileEntry] = {}
        self._ids: set[str] = set()

    def match(self, entry: FileEntry, key: str) -> tuple[R | None, str]:
        """The record if there is one, and the id that it has or will have."""
        given, new_id = entry.text(self.id_member), str(self.model().pk)
        prefix, key = new_id.partition("_")[0], normalize("NFC", key)
        if entry.has(self.id_member) and not re.fullmatch(f"{prefix}_[0-9a-f]{{32}}", given):
            raise InvalidData({f"/{self.id_member}": f"Must be {prefix}_ and 32 hex digits."})
        record_id = given or self.id_by_key(key) or new_id
        self.require_distinct(entry, key, record_id)
        stored = self.unmatched.pop(record_id, None)
        if given and not stored:
            refusal = entry.fault_at(f"/{self.id_member}", "This id cannot be used here.")
            self.plan.reserve_id(self.model, given, refusal)
        return stored, record_id

    def id_by_key(self, key: str) -> str | None:
        if len(found := self._by_key[key]) > 1:
            raise InvalidData({f"/{self.key}": f"Several have this name. Give {self.id_member}."})
        return found[0].pk if found else None

    def require_distinct(self, entry: FileEntry, key: str, record_id: str) -> None:
        earlier = self._keys.setdefault(key, entry)
        have_ids = entry.has(self.id_member) and earlier.has(self.id_member)
        if key and earlier is not entry and (self.unique or not have_ids):
            detail = f"The entry on line {earlier.node.line} has this {self.key} too."
            raise InvalidData({f"/{self.key}": detail})
        if record_id in self._ids:
            raise InvalidData({f"/{self.id_member}": "An earlier entry is for the same record."})
        self._ids.add(record_id)
        if self.unique and any(holder.pk != record_id for holder in self._by_key[key]):
            detail = f"A record with another id has this {self.key}. Leave {self.id_member} out."
            raise InvalidData({f"/{self.key}": detail})


def secrets_of(record: Any) -> dict[str, str] | None:
    try:
        return decrypt(record.sealed_secrets)
    except UnreadableSecrets:
        return None
