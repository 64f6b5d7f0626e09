"""Hold a large tool result in a store, and page, query or aggregate it there."""
