"""Self-contained HTML pages. Every value is escaped, and a page loads nothing from anywhere."""

import base64
import io
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2

from weightport.model.findings import worst_first

if TYPE_CHECKING:
    from PIL import Image


def render_page(template: str, **values: Any) -> str:
    """Fill a template of this package, which extends `page.html`."""
    return _environment().get_template(template).render(values)


def data_uri(picture: "Image.Image") -> str:
    """A picture as text that an <img> can show."""
    stream = io.BytesIO()
    picture.convert("RGB").save(stream, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("weightport.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    environment.filters["worst_first"] = worst_first
    return environment
