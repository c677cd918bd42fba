"""Translates the feature names of format 2 to the readable names of format 3."""

import re
from collections.abc import Hashable

FIXED_NAMES = {
    "distance": "time since last label",
    "overshoot": "excess time since last label",
    "closeness": "closeness to last label",
    "log distance": "log time since last label",
    "": "log time since last label",
    "run length": "label run length",
    "log run length": "log label run length",
    "last value": "series: last value",
    "level": "series: level",
    "scale": "series: scale",
}

TARGET = r"(?P<target>target|class \d+)"
RATE = r"(?P<rate>[\d.]+)"
LAG = r"(?P<text>\S+ days ago)"
SERIES = r"series \(.*\)"
ENTITY = r"\(.*\)"

TEMPLATES = {
    rf"{SERIES}: scale over level": "series: scale over level",
    rf"{SERIES}: mean at {RATE}": "series: scaled mean, {memory}",
    rf"{SERIES}: previous": "series: scaled second-last value",
    rf"{SERIES}: recent scale": "series: recent scale over scale",
    rf"{SERIES}: surprise of None at {RATE}": "series: mean residual of all series, {memory}",
    rf"{SERIES}: surprise of .* at {RATE}": "series: mean residual of its {key}, {memory}",
    rf"{SERIES}: value {LAG}": "series: scaled value {text}",
    rf"{SERIES}: surprise {LAG}": "series: residual {text}",
    rf"{SERIES}: {LAG}, grown at {RATE}": "series: scaled value {text} plus growth, {memory}",
    rf"{SERIES}: (?P<text>[a-z ]+) at {RATE}": "series: mean residual by {text}, {memory}",
    rf"{TARGET}: mean at {RATE}": "{mean}, {memory}",
    rf"{TARGET}: previous": "{target}, second-last row",
    rf"{TARGET}: mean by .* at {RATE}": "{key}: {mean} above overall, {memory}",
    rf"{TARGET}: mean by (?P<text>[a-z ]+)": "{mean} by {text}",
    rf"{TARGET}: last surprise by (?P<text>[a-z ]+)": "last residual of {target} by {text}",
    rf"{ENTITY}: count": "{key}: label count",
    rf"{ENTITY}: age": "{key}: time since last label",
    rf"{ENTITY}: effect": "{key}: effect",
    rf"{ENTITY}: last change of .*": "{entity}: {input} minus recent mean",
    rf"{ENTITY}: z-score of .*": "{entity}: {input} z-score",
    rf"{ENTITY}: ratio of .*": "{entity}: {input} over mean",
    rf"{ENTITY}: {TARGET} at {RATE}": "{key}: {mean}, {memory}",
    rf"{ENTITY}: {TARGET}, shrunk": "{key}: {mean} above overall",
    rf"{ENTITY}: age of (?P<text>other than |){TARGET}": "{key}: time since {text}{target}",
    r"words: length": "{key}: log text length",
    r"words: score (?P<text>\d+)": "{key}: text score {text}",
    r".*: code": "{key}: category code",
    rf".*: change at {RATE}": "{key}: deviation from mean, {memory}",
    r".*: (?P<text>time of day|weekday|day of year)": "{key}: {text}",
    r".*: day cos": "{key}: cosine of time of day",
    r".*: day sin": "{key}: sine of time of day",
    r".*: week cos": "{key}: cosine of weekday",
    r".*: week sin": "{key}: sine of weekday",
}
"""By the pattern of an old name, the template of the new one. The first pattern that matches applies."""


def convert_feature_name(name: str, sources: tuple[Hashable, ...]) -> str:
    """Return the format-3 name of the feature `name`, which is derived from the columns `sources`."""
    if name in FIXED_NAMES:
        return FIXED_NAMES[name]
    for pattern, template in TEMPLATES.items():
        match = re.fullmatch(pattern, name, re.DOTALL)
        if match:
            return template.format(**_build_fields(match.groupdict(), sources))
    return name


def _build_fields(groups: dict[str, str], sources: tuple[Hashable, ...]) -> dict[str, str]:
    names = [str(source) for source in sources]
    fields = groups | {
        "key": " + ".join(names),
        "entity": " + ".join(names[:-1]),
        "input": "".join(names[-1:]),
    }
    if "target" in groups:
        fields["target"] = groups["target"].replace("class ", "class #")
        fields["mean"] = "mean target" if groups["target"] == "target" else f"share of {fields['target']}"
    if "rate" in groups:
        row_count = round(1 / float(groups["rate"]))
        fields["memory"] = "last row" if row_count == 1 else f"last {row_count} rows"
    return fields
