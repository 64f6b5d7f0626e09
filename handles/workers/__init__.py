"""Worker processes that parse and query payloads within CPU and memory limits."""
