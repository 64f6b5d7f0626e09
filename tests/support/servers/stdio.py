"""Stdio Upstreams for a test's server."""

import json
import secrets
import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("stdio_server.py")


def scripted(manner="modern", **members):
    """An entry that runs stdio_server.py, unsandboxed so that its process id is the host's."""
    args = ["-IS", str(SCRIPT), manner]
    return {"command": sys.executable, "args": args, "sandbox": False, **members}


def set_entry(server, name, entry):
    """Edit the operator's file. None removes the entry."""
    file = getattr(server, "stdio_file", server.data_dir / "stdio-servers.json")
    entries = json.loads(file.read_text())["mcpServers"] if file.exists() else {}
    entries = {key: value for key, value in (entries | {name: entry}).items() if value}
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps({"mcpServers": entries}))
    draft.replace(file)


def add_stdio(server, gateway, entry, name="up", **members):
    """Write the entry under a new name, and add an Upstream for it."""
    set_entry(server, entry_name := secrets.token_hex(4), entry)
    mcp = {"transport": "stdio", "server": entry_name}
    return gateway.create_upstream(name=name, kind="MCP", mcp=mcp, **members)
