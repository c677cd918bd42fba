"""Formats numbers and events for people, and makes users' text safe to print."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ..events import UNUSED_PARAMETER, Event, get_changed_params

# Control characters, lone surrogates, and the marks that reverse the direction of the text after them.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
ELLIPSIS = "…"
MAX_SETTING_LENGTH = 200


def escape_control_characters(value: Any, limit: int | None = None) -> str:
    r"""Return `value` as one line with each control character escaped, truncated to `limit` characters.

    >>> escape_control_characters("a\x1b[2J")
    'a\\x1b[2J'
    """
    text = UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))
    return text if limit is None or len(text) <= limit else text[: limit - 1] + ELLIPSIS


def abbreviate_names(names: Iterable[Any], limit: int) -> list[str]:
    """Shorten `names` to about `limit` printable characters, so that different names stay different.

    >>> abbreviate_names(["warehouse north, cold storage", "warehouse south, cold storage", "shop"], 14)
    ['…north, cold s…', '…south, cold s…', 'shop']
    """
    texts = [escape_control_characters(name) for name in names]
    short_texts = [_cut_middle(text, limit) for text in texts]
    for collision in _find_duplicates(short_texts):
        indices = [index for index, text in enumerate(short_texts) if text == collision]
        shared_length = _count_shared_characters([texts[index] for index in indices])
        for index in indices:
            short_texts[index] = _cut_around(texts[index], shared_length, limit)
    duplicates = _find_duplicates(short_texts)
    return [
        f"{text} ({number})" if text in duplicates else text
        for number, text in enumerate(short_texts, start=1)
    ]


def _find_duplicates(texts: list[str]) -> set[str]:
    return {text for text, count in Counter(texts).items() if count > 1}


def _count_shared_characters(texts: list[str]) -> int:
    """Return the length of the prefix that all `texts` have in common."""
    differing_indices = (
        index for index, column in enumerate(zip(*texts, strict=False)) if len(set(column)) > 1
    )
    return next(differing_indices, min(map(len, texts)))


def _cut_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    tail_length = (limit - 1) // 2
    return text[: limit - 1 - tail_length] + ELLIPSIS + text[-tail_length:]


def _cut_around(text: str, index: int, limit: int) -> str:
    """Return `limit` characters of `text` that include `index`, starting at that word if it is near."""
    if len(text) <= limit:
        return text
    start = index
    while start > max(index - limit // 3, 0) and text[start - 1].isalnum():
        start -= 1
    start = min(start, len(text) - limit)
    return escape_control_characters(ELLIPSIS + text[start:] if start else text, limit + 1)


def format_number(value: Any) -> str:
    """Format an integer or a large number with separators, and any other number with four digits.

    >>> format_number(12345), format_number(0.912345), format_number(12345.6), format_number(None)
    ('12,345', '0.9123', '12,346', 'n/a')
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "n/a"
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:#.4g}"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2f} s"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_setting(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else value
    return escape_control_characters(text, MAX_SETTING_LENGTH)


def format_settings(values: dict[str, Any]) -> str:
    text = ", ".join(f"{name}={format_setting(value)}" for name, value in values.items())
    return escape_control_characters(text)


def format_loss(value: float, is_share: bool) -> str:
    return f"{value:.0%}" if is_share and not math.isnan(value) else format_number(value)


def describe_event(event: Event) -> str:
    """Return what happened in one printable line. An event of a user's own kind lists its details."""
    required_keys, describe = _DESCRIBERS.get(event.kind, ((), None))
    if describe is None or not all(key in event.details for key in required_keys):
        return format_settings(event.details)
    target = f"{event.details['target']}: " if "target" in event.details else ""
    return escape_control_characters(target + describe(event))


def _describe_drift(event: Event) -> str:
    return f"the change began near row {event.details['change_row']:,}"


def _describe_input_drift(event: Event) -> str:
    changes = zip(event.details["columns"], event.details["changes"], strict=True)
    return ", ".join(f"{column} ({change})" for column, change in changes)


def _describe_search(event: Event) -> str:
    new_values = {
        name: new for name, (_, new) in get_changed_params(event).items() if new != UNUSED_PARAMETER
    }
    outcome = f"chose {format_settings(new_values)}" if new_values else "kept the settings"
    evaluation_count = format_number(event.details.get("evaluations"))
    return f"{evaluation_count} evaluations in {format_duration(event.seconds)}, {outcome}"


def _describe_recovery(event: Event) -> str:
    details = event.details
    version_changes = "".join(
        f"; {library} was {details['saved_with'][library]}, and is {version}"
        for library, version in details["loaded_with"].items()
        if details["saved_with"].get(library, version) != version
    )
    action = "the model was refitted on its latest rows" if details["refitted"] else "a part was rebuilt"
    return f"{action}, since it no longer worked as saved ({details['error']}){version_changes}"


def _describe_refresh(event: Event) -> str:
    return "refitted " + ", ".join(member["name"] for member in event.details.get("restarted", ()))


def _describe_new_member(event: Event) -> str:
    removed_member = event.details.get("left")
    replacement = f" in place of {removed_member['name']}" if removed_member else ""
    return f"{event.details['joined']['name']} joined the ensemble{replacement}"


def _describe_restore(event: Event) -> str:
    return f"restored the model that was in service until row {event.details['left_at']:,}"


def _describe_promotion(event: Event) -> str:
    return f"promoted a challenger that has done better since row {event.details['better_since']:,}"


def _describe_immature_labels(event: Event) -> str:
    if event.details["cause"] == "corrections":
        return "early labels are often corrected, so new labels are held back until they are final"
    return "some classes are labelled sooner than others, so early labels are held back"


def _describe_selective_labels(event: Event) -> str:
    auc = format_number(event.details["auc"])
    return f"which rows get a label depends on the prediction (AUC {auc}), so the scores are biased"


def _describe_time_outlier(event: Event) -> str:
    return f"the timestamps of {format_count(event.details['rows'], 'row')} were far from the others"


def _describe_series_outlier(event: Event) -> str:
    return f"values of {event.details['series_count']:,} series were set aside as outliers"


def _describe_series_restart(event: Event) -> str:
    return f"{event.details['series_count']:,} series changed so much that their earlier values are ignored"


def _describe_regime(event: Event) -> str:
    entity = ", ".join(f"{name} = {value}" for name, value in event.details["entity"].items())
    description = f"the state since row {event.details['change_row']:,} now counts as normal"
    return f"{description} for {entity}" if entity else description


def _describe_new_cluster(event: Event) -> str:
    return f"cluster {event.details['cluster']} appeared, with {event.details['share']:.0%} of the rows"


def _describe_lost_cluster(event: Event) -> str:
    return f"cluster {event.details['cluster']} disappeared"


_DESCRIBERS: dict[str, tuple[tuple[str, ...], Callable[[Event], str]]] = {
    "drift": (("change_row",), _describe_drift),
    "input_drift": (("columns", "changes"), _describe_input_drift),
    "search": ((), _describe_search),
    "recovered": (("saved_with", "loaded_with"), _describe_recovery),
    "refresh": ((), _describe_refresh),
    "member": (("joined",), _describe_new_member),
    "restored": (("left_at",), _describe_restore),
    "promoted": (("better_since",), _describe_promotion),
    "immature_labels": (("cause",), _describe_immature_labels),
    "series_outlier": (("series_count",), _describe_series_outlier),
    "series_restart": (("series_count",), _describe_series_restart),
    "time_outlier": (("rows",), _describe_time_outlier),
    "regime": (("change_row", "entity"), _describe_regime),
    "cluster_appeared": (("cluster", "share"), _describe_new_cluster),
    "cluster_disappeared": (("cluster",), _describe_lost_cluster),
    "selective_labels": (("auc",), _describe_selective_labels),
}
"""By event kind, the details that its description needs, and the function that writes it."""
