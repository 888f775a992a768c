"""A layer's name as words and numbers, in one spelling for all libraries."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from weightport.named_tensors.entries import Entry, read_document
from weightport.named_tensors.wrappers import unwrapped

Token = str | int
Tokens = tuple[Token, ...]
Chain = dict[str, int]  # each word's rank

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_DIMENSIONS = re.compile(r"(?<=conv|norm)[123]d")
# A kernel's size is a word, and a letter after a number counts on, as in res2a and block3b.
_PIECE = re.compile(r"(\d+x\d+)|(\d{1,9})|(?<=\d)([a-z])(?![a-z])|([^\W\d_]+)")
_LONGEST_PHRASE = 3


class Lexicon(NamedTuple):
    """See words.yaml."""

    roles: dict[str, str]
    synonyms: dict[str, str]
    empty: frozenset[str]
    exclusive: list[frozenset[str]]
    order: list[Chain]
    usual_order: list[Chain]
    fused: dict[str, tuple[str, ...]]
    tables: frozenset[str]
    traps: dict[str, str]


@cache
def lexicon() -> Lexicon:
    parts = read_document(Path(__file__).with_name("words.yaml"), trusted=True).entries()

    def meanings(entry: Entry) -> dict[str, str]:
        return {spelling: word for word, spellings in entry.named_lists().items() for spelling in spellings}

    def chains(entry: Entry) -> list[Chain]:
        return [{w: at for at, rank in enumerate(one.items()) for w in rank.texts()} for one in entry.items()]

    return Lexicon(
        meanings(parts["roles"]),
        meanings(parts["synonyms"]),
        frozenset(parts["empty"].texts()),
        [frozenset(words.texts()) for words in parts["exclusive"].items()],
        chains(parts["order"]),
        chains(parts["usual_order"]),
        parts["fused"].named_lists(),
        frozenset(parts["tables"].texts()),
        {pattern: entry.text() for pattern, entry in parts["traps"].entries().items()},
    )


def components(name: str) -> list[str]:
    return [part for part in re.split(r"[./:]", unwrapped(name)) if part]


def spelt_plainly(name: str) -> str:
    return re.sub(r"[\W_]+", "_", _CAMEL_HUMP.sub("_", name).lower())


def tokens_of(component: str) -> Tokens:
    """`SelfAttn_2` is ("attention", 2)."""
    found = _PIECE.findall(_DIMENSIONS.sub("", _CAMEL_HUMP.sub("_", component).lower()))
    pieces: list[Token] = [
        int(number) if number else ord(letter) - ord("a") if letter else size or word
        for size, number, letter, word in found
    ]
    synonyms, tokens = lexicon().synonyms, list[Token]()
    while pieces:
        phrases = (("_".join(map(str, pieces[:n])), n) for n in range(_LONGEST_PHRASE, 0, -1))
        token, length = next(((synonyms[p], n) for p, n in phrases if p in synonyms), (pieces[0], 1))
        tokens.append(token)
        del pieces[:length]
    return tuple(tokens)


def telling_words(tokens: Tokens) -> frozenset[str]:
    return frozenset(token for token in tokens if isinstance(token, str)) - lexicon().empty
