"""Words of a command that the user is to paste into a terminal."""

import re
import shlex
import sys


def quote(word: str) -> str:
    """cmd.exe takes single quotes for part of the name. Double ones serve PowerShell as well."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w./\\:+-]+", word):
        return word
    # Within double quotes each shell expands some signs. Single ones are at least safe in PowerShell.
    return "'{}'".format(word.replace("'", "''")) if re.search(r'["$`%]|\\$', word) else f'"{word}"'
