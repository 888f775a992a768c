"""Values as Python source."""

from typing import Any

_WIDTH = 100


def python_literal(value: Any, indent: int = 0) -> str:
    """Text stays text: braces are escaped too, because MMEngine substitutes {{...}} before it parses."""
    if isinstance(value, str):
        return ascii(value).replace("{", r"\x7b").replace("}", r"\x7d")
    if isinstance(value, dict):
        opening, closing = "dict(", ")"
        parts = [f"{key}={python_literal(item, indent + 4)}" for key, item in value.items()]
    elif isinstance(value, list | tuple):
        opening, closing = ("[", "]") if isinstance(value, list) else ("(", ",)" if len(value) == 1 else ")")
        parts = [python_literal(item, indent + 4) for item in value]
    else:
        return repr(value)
    one_line = opening + ", ".join(parts) + closing
    if indent + len(one_line) <= _WIDTH - 20 and "\n" not in one_line:
        return one_line
    return (
        opening
        + "".join(f"\n{' ' * (indent + 4)}{part}," for part in parts)
        + f"\n{' ' * indent}{closing[-1]}"
    )


def assignments(values: dict[str, Any]) -> str:
    return "".join(f"{name} = {python_literal(value)}\n" for name, value in values.items())
