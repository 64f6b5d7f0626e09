"""What importing a file would run, and where it would send the host's variables."""

import shlex
from collections.abc import Iterator

from yarl import URL

from gateway_project.client_import.entries import EntryParser, HostAccess
from gateway_project.client_import.files import ClientFile, ServerEntry
from upstreams.catalog.diff import escape_invisible
from upstreams.mcp.transports.stdio.secret_masking import without_secrets
from upstreams.mcp.transports.stdio.servers import BadEntry, Command, read_command


def disclosures(file: ClientFile, host: HostAccess) -> Iterator[str]:
    """Lines for the operator to confirm. Nothing is started and no name is resolved."""
    for entry in file.entries:
        for line in effects_of(entry, EntryParser(entry, file.input_defaults, host)):
            yield escape_invisible(f"{entry.name}: {line}")


def effects_of(entry: ServerEntry, parser: EntryParser) -> Iterator[str]:
    try:
        server = parser.server()
    except BadEntry:
        return  # it will not be imported, and the report says why
    sources = ", ".join(parser.sources)
    if isinstance(server, Command):
        raw = read_command(entry.raw, str)  # with its variables unexpanded
        # Only single words are masked, so that no script can pass itself off as a secret.
        single_words = tuple(word for word in raw.args if len(word.split()) == 1)
        line = shlex.join([raw.command, *raw.args])
        yield f"runs {without_secrets(line, Command(raw.command, single_words))}"
        if sources:
            yield f"gives it {sources}"
    elif sources:
        yield f"sends {sources} to {origin_of(server['endpoint'])}"


def origin_of(endpoint: str) -> str:
    try:
        return str(URL(endpoint).origin())
    except ValueError:
        return "an address that is not valid"
