"""The HTML representation of a model in a notebook."""

from typing import Any

from ..events import to_plain_data
from .templating import get_environment

MAX_SHOWN_EVENTS = 5


def render_model_html(model: Any) -> str:
    """Return a card with the scores, the action cycle, the members and the latest events."""
    template = get_environment(__package__).get_template("model.html")
    return template.render(
        model=model,
        strategy=model.strategy,
        recent=model.recent_metrics,
        members=to_plain_data(sorted(model.members, key=lambda member: -member["weight"])),
        events=[event for event in model.events if not event.details.get("follow_up")][-MAX_SHOWN_EVENTS:],
    )
