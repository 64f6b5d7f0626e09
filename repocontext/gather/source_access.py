"""Checks that a tenant may read a repo's source, and builds git's connection settings."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from yarl import URL

from gateways.core.encryption import UnreadableSecrets
from gateways.core.outbound.guard import AddressRefused, check_host, checked_addresses
from gateways.core.outbound.proxy import proxy_for
from repocontext.errors import GatherError
from repocontext.git.access import GitAccess
from repocontext.git.source import GitSource
from repocontext.models import Credential, Repo

_KINDS = {"https": Credential.Kind.TOKEN, "ssh": Credential.Kind.SSH_KEY}


def check_folder(repo: Repo, source: GitSource) -> None:
    if not repo.tenant.is_operators:
        raise GatherError("Only the tenant `default` may watch local repositories.")
    for place in () if repo.any_folder else _places_git_may_open(source.location):
        if not any(map(place.is_relative_to, settings.REPO_ROOTS)):
            raise GatherError("A local repository must be under a folder in CONTEXTGW_REPO_ROOTS.")


def _places_git_may_open(location: str) -> Iterator[Path]:
    """Git tries these endings, and follows both symlinks and files that say `gitdir: ...`."""
    yield Path(location)
    for path in (Path(location + ending) for ending in ("/.git", "", ".git/.git", ".git")):
        with suppress(OSError, ValueError, RuntimeError):
            yield path.resolve(strict=True)
            if path.is_file():
                with path.open(errors="surrogateescape") as file:
                    pointer = file.readline(4096).rstrip("\n").removeprefix("gitdir: ")
                yield (path.parent / pointer).resolve()


def check_credential(repo: Repo, source: GitSource) -> None:
    if (credential := repo.credential) is None:
        return
    if credential.tenant_id != repo.tenant_id:
        raise GatherError("There is no such credential.")
    if credential.host != source.host:
        raise GatherError(f"The credential is for the host {credential.host} only.")
    if credential.kind != _KINDS.get(source.protocol):
        raise GatherError("An https source takes a token, and an ssh source takes an ssh key.")


def access_to(repo: Repo, source: GitSource) -> GitAccess:
    """Checked again for each gather: names, symlinks and the operator's settings all change."""
    check_credential(repo, source)
    if source.protocol == "file":
        check_folder(repo, source)
        return GitAccess()
    proxy = proxy_for(URL(source.location)) if source.protocol == "https" else None
    credential = repo.credential
    try:
        secrets = credential.secrets() if credential else {}
    except UnreadableSecrets:
        raise GatherError(
            "The credential was saved under another secret key. Set it again."
        ) from None
    return GitAccess(
        addresses=_addresses(repo, source, through_proxy=proxy is not None),
        authorities=_authorities(),
        proxy=str(proxy or ""),
        username=credential.username if credential else "",
        host_key=credential.host_key if credential else "",
        **secrets,
    )


def _addresses(repo: Repo, source: GitSource, *, through_proxy: bool) -> tuple[str, ...]:
    try:
        if through_proxy:
            check_host(source.host, repo.tenant)
            return ()
        return tuple(checked_addresses(source.host, repo.tenant))
    except AddressRefused as refusal:
        raise GatherError(f"The source's address is not allowed: {refusal}.") from None
    except (socket.gaierror, UnicodeError):
        raise GatherError(f"The host {source.host} could not be resolved.") from None


def _authorities() -> bytes:
    """Git takes one file of roots, so ours must come with the system's."""
    if not settings.CA_BUNDLE:
        return b""
    files = (ssl.get_default_verify_paths().cafile, settings.CA_BUNDLE)
    return b"\n".join(Path(file).read_bytes() for file in files if file)
