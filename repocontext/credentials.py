"""Every change to a repo credential."""

from typing import Any

from django.db import transaction
from django.db.models import ProtectedError

from gateways.audit import record_change
from gateways.core.encryption import decrypts_to, encrypt
from gateways.core.errors import InvalidData, Problem
from gateways.models import Tenant
from repocontext.gather_queue import queue_gather
from repocontext.git.access import HOST_KEY
from repocontext.models import Credential, Gather


def find_credential(tenant: Tenant, credential_id: str, *, lock: bool = False) -> Credential:
    rows = tenant.repo_credentials.all()
    try:
        return (rows.select_for_update(no_key=True) if lock else rows).get(pk=credential_id)
    except Credential.DoesNotExist:
        raise Problem(404, "resource-not-found", "There is no such credential.") from None


@transaction.atomic
def create_credential(tenant: Tenant, *, actor: str, **values: Any) -> Credential:
    """Takes `name`, `host`, and either `token` and `username`, or `ssh_key` and `host_key`."""
    credential = Credential(tenant=tenant)
    credential.updated_at = credential.created_at
    revise_credential(credential, **values)
    credential.save(force_insert=True)
    record_change(tenant, actor, "created", credential)
    return credential


@transaction.atomic
def update_credential(
    credential: Credential, revision: str, *, actor: str, **values: Any
) -> Credential:
    """Repos whose latest gather failed are tried again with the new secret."""
    credential = find_credential(credential.tenant, credential.pk, lock=True)
    credential.require_revision(revision)
    if changed := revise_credential(credential, **values):
        credential.save_new_revision()
        record_change(credential.tenant, actor, "changed", credential, changed)
        for repo in credential.repos.filter(current__outcome=Gather.Status.FAILED).order_by("pk"):
            queue_gather(repo, Gather.Trigger.CHANGE)
    return credential


@transaction.atomic
def delete_credential(credential: Credential, revision: str, *, actor: str) -> None:
    find_credential(credential.tenant, credential.pk, lock=True).require_revision(revision)
    record_change(credential.tenant, actor, "deleted", credential)
    try:
        credential.delete()
    except ProtectedError:
        raise Problem(409, "credential-in-use", "Some repos still use this credential.") from None


def revise_credential(
    credential: Credential, token: str = "", ssh_key: str = "", **values: Any
) -> list[str]:
    """Set and check the values without saving, and return the names of those that changed."""
    if "host" in values:
        values["host"] = values["host"].lower()
    changed = credential.assign(values)
    if token and ssh_key:
        raise InvalidData({"/sshKey": "Give a token or an ssh key, not both."})
    if token or ssh_key:
        credential.kind = Credential.Kind.TOKEN if token else Credential.Kind.SSH_KEY
        secrets = {"token": token.strip()} if token else {"ssh_key": ssh_key}
        if not decrypts_to(credential.sealed_secrets, secrets):
            credential.sealed_secrets = encrypt(secrets)
            changed.append("secrets")
    elif "host" in changed:
        raise InvalidData({"/token": "Give the token or the ssh key that is meant for this host."})
    if ssh_key and ("PRIVATE KEY-----" not in ssh_key or "ENCRYPTED" in ssh_key):
        raise InvalidData({"/sshKey": "Must be a private key in PEM, without a passphrase."})
    if credential.kind == Credential.Kind.SSH_KEY and not HOST_KEY.search(credential.host_key):
        raise InvalidData({"/hostKey": "Give the server's public key, as ssh-keyscan prints it."})
    return changed
