"""Self-contained HTML pages. Users' text is escaped, and pictures are embedded."""

import base64
import io
import re
import warnings
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
# Text stays editable, and the same figure gives the same bytes.
_SAVING: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "bctk"}


def render(template: str, **context: Any) -> str:
    """A template of `report/templates`, filled in. Its filter `embed` turns a Figure into an image's `src`."""
    return _environment().get_template(template).render(**context)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bctk.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embed"] = embed
    return environment


def embed(figure: "Figure", form: Literal["svg", "png"] = "svg") -> str:
    """The figure as the `src` of an image."""
    return data_url(picture(figure, form), "image/svg+xml" if form == "svg" else "image/png")


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def picture(figure: "Figure", form: Literal["svg", "png"] = "svg") -> bytes:
    """The bytes of the figure's file."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        # Dollar signs in a user's name are no formula; those of a logarithmic axis are.
        if "$" in text.get_text() and r"\mathdefault" not in text.get_text():
            text.set_parse_math(False)
    file = io.BytesIO()
    with rc_context(_SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, in its own fonts.
        metadata = dict.fromkeys(["Date", "Creator", "Type", "Format"])
        if form == "svg":
            FigureCanvasSVG(figure).print_svg(file, metadata=metadata)  # `savefig` would draw it twice.
        else:
            figure.savefig(file, format=form, metadata=metadata)
    return _NOT_XML.sub(" ", file.getvalue().decode()).encode() if form == "svg" else file.getvalue()
