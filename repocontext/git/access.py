"""Environment variables that let git reach one source and nothing else."""

import base64
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from repocontext.errors import GatherError
from repocontext.git.source import GitSource

HOST_KEY = re.compile(r"(?:ssh|ecdsa|sk)-[\w@.-]+ +AAAA[A-Za-z0-9+/=]+")

_CONFIG = {
    "core.hooksPath": os.devnull,
    "fetch.unpackLimit": "1",  # one pack a fetch, not thousands of loose files
    "gc.auto": "0",
    "maintenance.auto": "false",
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",  # with the next, ends a stalled git whose worker has died
    "http.lowSpeedTime": "300",
}


@dataclass(frozen=True)
class GitAccess:
    """`addresses` passed the outbound guard. Git connects to them instead of resolving the host."""

    addresses: tuple[str, ...] = ()
    authorities: bytes = b""  # PEM; when empty, git uses the system's
    proxy: str = field(default="", repr=False)
    username: str = ""
    token: str = field(default="", repr=False)
    ssh_key: str = field(default="", repr=False)
    host_key: str = ""


def isolated_environment(config: dict[str, str] | None = None) -> dict[str, str]:
    """An environment with no prompts, no allowed protocols and no configuration but ours."""
    settings = _CONFIG | (config or {})
    environment = {
        "PATH": os.environ.get("PATH", os.defpath),
        "LC_ALL": "C",
        "GIT_ALLOW_PROTOCOL": "none",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_NO_LAZY_FETCH": "1",
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CONFIG_COUNT": str(len(settings)),
    }
    for index, (key, value) in enumerate(settings.items()):
        environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return environment


def fetch_environment(source: GitSource, access: GitAccess, scratch: Path) -> dict[str, str]:
    """`scratch` is a private folder that the caller removes after the fetch."""
    match source.protocol:
        case "https":
            environment = isolated_environment(_https_config(source, access, scratch))
        case "ssh":
            command = _ssh_command(access, scratch)
            environment = isolated_environment({"core.sshCommand": command, "ssh.variant": "ssh"})
        case "file":
            # A mounted repository often belongs to another user. The serving side of a local
            # fetch takes this setting only from a file.
            (scratch / "config").write_text("[safe]\n\tdirectory = *\n")
            environment = isolated_environment() | {"GIT_CONFIG_GLOBAL": str(scratch / "config")}
    return environment | {"GIT_ALLOW_PROTOCOL": source.protocol}


def _https_config(source: GitSource, access: GitAccess, scratch: Path) -> dict[str, str]:
    config = {"http.proxy": access.proxy}
    if access.addresses and ":" not in source.host:
        listed = ",".join(f"[{one}]" if ":" in one else one for one in access.addresses)
        config["http.curloptResolve"] = f"{source.host}:{source.port}:{listed}"
    if access.authorities:
        (scratch / "authorities").write_bytes(access.authorities)
        config["http.sslCAInfo"] = str(scratch / "authorities")
    if access.token:
        login = f"{access.username or 'x-access-token'}:{access.token}"
        config["http.extraHeader"] = (
            f"Authorization: Basic {base64.b64encode(login.encode()).decode()}"
        )
    return config


def _ssh_command(access: GitAccess, scratch: Path) -> str:
    if not access.ssh_key:
        raise GatherError("An ssh source needs a credential with a private key and a host key.")
    key, known_hosts = scratch / "key", scratch / "known_hosts"
    key.touch(mode=0o600)
    key.write_text("\n".join(access.ssh_key.strip().splitlines()) + "\n")
    known_hosts.write_text("".join(f"source {one}\n" for one in HOST_KEY.findall(access.host_key)))
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": "20",
        "GlobalKnownHostsFile": os.devnull,
        "HostKeyAlias": "source",
        # Only one address can be given, and IPv4 is the likelier to have a route.
        "HostName": min(access.addresses, key=lambda address: ":" in address),
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
        "IdentityFile": f'"{key}"',
        "LogLevel": "ERROR",
        "ServerAliveInterval": "100",
        "StrictHostKeyChecking": "yes",
        "UserKnownHostsFile": f'"{known_hosts}"',
    }
    return shlex.join(["ssh", "-F", os.devnull, *(f"-o{k}={v}" for k, v in options.items())])
