import json
import resource

KIB, MIB = 2**10, 2**20
MEMORY_CAP = 2**30


def cap_memory(pid=0):
    resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY_CAP, resource.RLIM_INFINITY))


def padded(document, size):
    """As JSON of exactly this many bytes."""
    return json.dumps(document).encode().ljust(size)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def names(count):
    return [f"n{number}" for number in range(count)]
