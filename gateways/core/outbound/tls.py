import ssl
import tempfile
from functools import lru_cache

from django.conf import settings


@lru_cache(maxsize=64)
def tls_context(authority: str = "", certificate: str = "", key: str = "") -> ssl.SSLContext:
    """The system's roots and CA_BUNDLE, plus an authority and a client identity, all in PEM.

    Raises ssl.SSLError for text that is not what it should be.
    """
    context = ssl.create_default_context()
    if settings.CA_BUNDLE:
        context.load_verify_locations(settings.CA_BUNDLE)
    if authority:
        context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
    if certificate:
        # The ssl module takes an identity only from a file.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=settings.DATA_DIR) as file:
            file.write(f"{certificate}\n{key}\n")
            file.flush()
            context.load_cert_chain(file.name, password="")  # never prompt
    return context
