"""Keys matched against shell-style patterns."""

import re
from collections.abc import Callable, Mapping
from fnmatch import translate
from functools import cache


@cache
def glob_matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(translate, patterns))).match if patterns else lambda text: None


def first_rule(rules: Mapping[str, tuple[str, ...]], key: str) -> str | None:
    return next((rule for rule, patterns in rules.items() if glob_matcher(patterns)(key)), None)
