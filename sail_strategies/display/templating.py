"""The Jinja configuration of every HTML template. All values are escaped."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2

from . import text

FILTERS = (
    text.describe_event,
    text.escape_control_characters,
    text.format_count,
    text.format_loss,
    text.format_number,
    text.format_setting,
    text.format_settings,
)


@cache
def get_environment(package: str, *extra_filters: Callable[..., Any]) -> jinja2.Environment:
    """Return the environment for the `templates` directory of `package`. Filters go by function name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in (*FILTERS, *extra_filters)}
    return environment
