"""Renders a template to one HTML page that needs no other file and no network."""

import base64
import datetime as dt
import gzip
import os
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ..display.templating import get_environment
from ..storage.files import open_atomic
from .style import DARK_THEME_COLORS
from .summaries import describe_responses, describe_shifted_inputs


def render_page(
    template_name: str,
    title: str,
    refresh_seconds: float | None = None,
    with_plotly: bool = True,
    **values: Any,
) -> str:
    """Render a template that extends `page.html`.

    Parameters
    ----------
    template_name, title, **values
        The template, the page's heading, and the template's own values.
    refresh_seconds : float, optional
        Makes the page live: at this interval it requests its own path with `?update=true`, and updates
        itself in place from the response.
    with_plotly : bool
        Whether to embed the plotting library. The response to an update does not need it.
    """
    environment = get_environment(__package__, describe_responses, describe_shifted_inputs, serialize_figure)
    return environment.get_template(template_name).render(
        values,
        title=title,
        refresh_seconds=refresh_seconds,
        rendered_at=dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
        dark_colors=DARK_THEME_COLORS,
        packed_plotly=_pack_plotly() if with_plotly else "",
        version=metadata.version("sail-strategies"),
    )


def write_page(path: str | os.PathLike[str], html: str) -> Path:
    """Replace the file at `path` atomically. It holds some of the data, so only its owner can read it."""
    with open_atomic(path, text=True, private=True) as file:
        file.write(html)
    return Path(path)


def serialize_figure(figure: go.Figure) -> Markup:
    """Return `figure` as JSON. Plotly escapes "<", so that is safe inside a script element."""
    return Markup(figure.to_json(engine="json"))


@cache
def _pack_plotly() -> Markup:
    """Return the library, which has nearly 5 MB, compressed and in Base64. The browser unpacks it."""
    return Markup(base64.b64encode(gzip.compress(get_plotlyjs().encode(), 2, mtime=0)).decode())
