"""Apply a tool policy's redaction paths to its results."""
