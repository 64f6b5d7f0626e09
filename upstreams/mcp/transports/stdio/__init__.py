"""The stdio transport: configured commands, their processes and the sandbox."""
