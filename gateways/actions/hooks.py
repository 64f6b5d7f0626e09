"""What higher apps do within an action's transaction. Start-up fills these lists."""

from collections.abc import Callable

from gateways.models import AgentKey, Person, Tenant

# The key's last secret has been deleted.
on_key_revoked: list[Callable[[AgentKey], None]] = []
# Given the key and the id of the person who owned it until now.
on_key_disowned: list[Callable[[AgentKey, str], None]] = []
# Given the tenant, the person and the actor, while the person's keys still exist.
on_person_blocked: list[Callable[[Tenant, Person, str], None]] = []
