"""How results show in a notebook, and at Python's prompt."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from weightport.model.findings import Finding, worst_first
from weightport.model.words import printable

_MOST_ROWS, _MOST_ITEMS, _MOST_COLUMNS, _LONGEST_VALUE = 40, 3, 8, 400
_COLOURS = {"error": "#d23a3f", "warning": "#b97a00", "note": "#3b7bd4"}  # legible on light and dark
_CELL = 'style="text-align:left;padding:1px 10px 1px 0"'


class Section(NamedTuple):
    """A table under a title. One without rows is not shown."""

    title: str
    rows: Sequence[Sequence[object]]
    header: Sequence[str] = ()

    def cells(self) -> list[list[str]]:
        rows = [list(map(printable, row)) for row in self.rows[:_MOST_ROWS]]
        if more := len(self.rows) - len(rows):
            rows.append([f"and {more:,} more", *[""] * (len(rows[0]) - 1)])
        return rows


def field_sections(fields: Mapping[str, Any]) -> list[Section]:
    """For the fields of a JSON object: its plain values together, then a table for each other field."""
    plain, sections = [], []
    for name, value in fields.items():
        title = name.replace("_", " ")
        if isinstance(value, Mapping):
            sections.append(Section(title, [(key, _short(item)) for key, item in value.items()]))
        elif isinstance(value, list | tuple) and value and all(isinstance(item, Mapping) for item in value):
            header = list(value[0])[:_MOST_COLUMNS]
            sections.append(
                Section(title, [[_short(item.get(key)) for key in header] for item in value], header)
            )
        elif value or value == 0:
            plain.append((title, _short(value)))
    return [Section("", plain), *sections]


def _short(value: Any) -> str:
    if isinstance(value, Mapping):
        text = ", ".join(f"{name} {_short(item)}" for name, item in value.items() if item is not None)
    elif isinstance(value, list | tuple):
        is_plain = not any(isinstance(item, Mapping) for item in value)
        text = ", ".join(map(_short, value[:_LONGEST_VALUE])) if is_plain else f"a list of {len(value):,}"
    else:
        text = f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def details(finding: Finding, after_items: str = "") -> Iterator[str]:
    """The lines between a finding's message and its remedy, here and in the terminal."""
    if finding.where and finding.where not in finding.message:
        yield f"at {finding.where}"
    yield from finding.evidence
    yield from (f"- {item}" for item in finding.items[:_MOST_ITEMS])
    if more := len(finding.items[_MOST_ITEMS:]):
        yield f"- and {more} more{after_items}"
    yield from (f"as a result [{effect.rule}]: {effect.message}" for effect in finding.consequences)


def as_html(headline: str, sections: Sequence[Section], findings: Sequence[Finding] = ()) -> str:
    """A fragment that takes the notebook's own fonts and colours."""
    from html import escape

    def text(value: str) -> str:
        return escape(printable(value))

    parts = [f"<p><b>{text(headline)}</b></p>"]
    for section in (section for section in sections if section.rows):
        head = ["".join(f"<th {_CELL}>{text(cell)}</th>" for cell in section.header)] * bool(section.header)
        body = ["".join(f"<td {_CELL}>{text(cell)}</td>" for cell in row) for row in section.cells()]
        parts += [f"<p><i>{text(section.title)}</i></p>"] * bool(section.title)
        parts.append(f"<table>{''.join(f'<tr>{row}</tr>' for row in (*head, *body))}</table>")
    for found in worst_first(findings):
        label = f'<b style="color:{_COLOURS[found.severity]}">{found.severity}[{text(found.rule)}]</b>'
        lines = (found.message, *details(found), *found.remedy.splitlines())
        parts.append(f"<p>{label} {'<br>'.join(map(text, lines))}</p>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'  # a $ in a name is no formula


def as_text(headline: str, sections: Sequence[Section], findings: Sequence[Finding] = ()) -> str:
    lines = [headline]
    for section in (section for section in sections if section.rows):
        rows = [list(section.header)] * bool(section.header) + section.cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += [section.title] * bool(section.title)
        lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for found in worst_first(findings):
        lines.append(f"{found.severity}[{found.rule}]: {found.message}")
        lines += [f"  {line}" for line in (*details(found), *found.remedy.splitlines())]
    return "\n".join(map(printable, lines))
