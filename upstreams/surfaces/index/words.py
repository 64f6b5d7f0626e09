"""Tokenize and stem text. Both databases get only these tokens, so they match alike."""

import re
import threading
import unicodedata
from collections.abc import Iterable
from itertools import groupby, pairwise

import Stemmer  # type: ignore[import-not-found]

from upstreams.surfaces.datamodel.entities import Field

# Thai, kana and Han are written without spaces: each character counts as a word.
UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff"
INDIC_WITH_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"
WORD = re.compile(f"[{UNSPACED}]|(?:[^\\W_{UNSPACED}]|[{INDIC_WITH_VOWEL_SIGNS}]){{1,100}}")
ASCII_WORD = re.compile("[a-z0-9]{1,100}")
IS_UNSPACED = re.compile(f"[{UNSPACED}]")
ACCENTS = re.compile("[\u0300-\u036f]")
UNSTEMMED = "§"  # keeps a whole word apart from another word's stem
STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by for if in into is it of on or such that the their then "
        "there these they this to was will with",
    )
)

Phrase = tuple[str, ...]

_per_thread = threading.local()  # a stemmer keeps state between calls


def words_of(text: str) -> list[str]:
    if text.isascii():
        return ASCII_WORD.findall(text.lower())
    plain = ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return WORD.findall(unicodedata.normalize("NFC", plain))


def tokens(field: Field, words: Iterable[str]) -> list[str]:
    """Words in the form in which `field` is indexed."""
    if field.no_stem:
        return [UNSTEMMED + word for word in words]
    if not hasattr(_per_thread, "stemmer"):
        _per_thread.stemmer = Stemmer.Stemmer("english", maxCacheSize=0)  # faster without
    return list(_per_thread.stemmer.stemWords(words))


def terms_of(query: str) -> list[Phrase]:
    """What `any` and `all` look for: each word, and each character pair of unspaced text."""
    terms: list[Phrase] = []
    for chunk in re.split(r"[\s、。，]+", query):
        for unspaced, group in groupby(words_of(chunk), lambda word: bool(IS_UNSPACED.match(word))):
            run = list(group)
            terms += pairwise(run) if unspaced and len(run) > 1 else zip(run)
    return list(dict.fromkeys([term for term in terms if term[0] not in STOP_WORDS] or terms))
