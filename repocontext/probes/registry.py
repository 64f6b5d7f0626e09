"""The list of all probes, in the order in which they run."""

from typing import Any

from repocontext.probes.base import Probe
from repocontext.probes.ci import CI
from repocontext.probes.code.native_modules import NATIVE_MODULES
from repocontext.probes.code.shell_usage import SHELL_USAGE
from repocontext.probes.images.certificates import CERTIFICATES
from repocontext.probes.images.dockerfiles import DOCKERFILES
from repocontext.probes.images.entrypoint import ENTRYPOINT
from repocontext.probes.images.runtime_trace import RUNTIME_TRACE
from repocontext.probes.languages import LANGUAGES
from repocontext.probes.projects.probe import PROJECTS
from repocontext.probes.secrets import SECRETS
from repocontext.probes.skills import SKILLS

# Each comes after its dependencies. `index_health` follows them all, outside the cache.
PROBES: tuple[Probe[Any], ...] = (
    LANGUAGES,
    PROJECTS,
    DOCKERFILES,
    ENTRYPOINT,
    CERTIFICATES,
    NATIVE_MODULES,
    SHELL_USAGE,
    SECRETS,
    SKILLS,
    CI,
    RUNTIME_TRACE,
)
