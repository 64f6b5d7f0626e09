"""Find secrets by the text around them: in SQL, connection strings and settings files."""

from collections.abc import Iterator

from gateways.core.secret_names import is_reference
from repocontext.secrets.commands import Span
from repocontext.secrets.known_values import compile_re2

_WORD = r"""([^\s"'`\\;&|-][^\s"'`\\;&|]*)"""
_QUOTED = r"""\\?["']([^"'\\\n]+)\\?["']"""
_ARGUMENT = rf"""["']?{_WORD}"""
_GAP = r"(?:\s|\\+n)+"

# Each has one group, which is the secret.
_CERTAIN = (
    rf"\b(?i:(?:user|role) +\S+ +(?:\w+ +){{0,5}}password) +{_QUOTED}",
    rf"\b(?i:identified +(?:with +\w+ +)?by) +{_QUOTED}",
    rf"= *PASSWORD\({_QUOTED}\)",
    rf"""\bdefine\( *["']\w*(?:PASSWORD|SECRET|TOKEN|AUTH_KEY|API_KEY|SALT)["'], *{_QUOTED}""",
    rf"\bConvertTo-SecureString +(?:-String +)?{_QUOTED}",
    r"""\w:([^\s:"'`]+)@(?:tcp|unix)\(""",  # Go's MySQL driver
    r"""\b(?:jdbc:oracle:\w+:|sqlplus +(?:-\w+ +)*)\w+/([^\s@"'`]+)""",
    r"""\bchpasswd +<<-? *["']?\w+["']?\r?\n\s*[\w.-]+:(\S+)""",
    rf"""\bBUNDLE_\w+__(?:COM|ORG|IO|NET|DEV)[= ]["']?[\w.-]+:{_WORD}""",
    r"""\bbundle config (?:set )?(?:--\w+ )?[^\s.]*\.\S+ ["']?[\w.-]+:([^\s"'`\\;&|/]+)""",
    rf"\bconfig (?:-\S+ )*http-basic\.\S+ +[\w$\"'{{}}.@-]+ +{_ARGUMENT}",
    rf"(?i:\bX-JFrog-Art-Api: *|-Dsonar\.login=){_ARGUMENT}",
)
# Prose can look like these.
_UNCERTAIN = (
    rf"(?:\b|\\n)login +[^\s\\]+{_GAP}password +{_WORD}",
    rf"""["']password +{_WORD}\\?["'] *>+ *\S*netrc""",
    rf"""(?:^|["'])(?:requirepass|masterauth) +{_WORD}""",
    r"""/(?:requirepass|masterauth) +([^\s"'/\\]+)/g?["']""",  # as sed writes it
    rf"\w/[\w/-]*pass[\w-]* +password +{_WORD}",  # debconf
    r"""\b(?:echo(?: -n)?|printf) +["']?[\w.@-]+:([^\s"'`|]+)["']? *\| *base64""",
    rf"\bopenssl [^\n;&|]* -k +{_ARGUMENT}",
)
PHRASE_HINT = "|".join(_CERTAIN + _UNCERTAIN)
_PHRASE = compile_re2(f"(?m){PHRASE_HINT}")


def in_phrases(content: bytes) -> Iterator[Span]:
    for match in _PHRASE.finditer(content):
        value = match[match.lastindex].decode("latin-1")
        if not is_reference(value) and not value.startswith("${{"):
            start, end = match.span(match.lastindex)
            yield Span(start, end, certain=match.lastindex <= len(_CERTAIN))
