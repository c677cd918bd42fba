"""Reads a scenario, which is a generated stream that is described in YAML."""

from ..data.scenarios import GENERATORS, Concept, Scenario
from ..naming import look_up_name
from .yaml_entries import YamlEntry


def is_scenario(document: YamlEntry) -> bool:
    return "concepts" in map(str.lower, document.as_mapping())


def read_scenario(document: YamlEntry) -> Scenario:
    values = document.read_fields(
        {
            "concepts": lambda concepts: [_read_concept(entry) for entry in concepts.as_list()],
            "seed": YamlEntry.as_integer,
            "noise": YamlEntry.as_number,
        },
        required=["concepts"],
    )
    with document.locate_errors():
        return Scenario(**values)


def _read_concept(entry: YamlEntry) -> Concept:
    values = entry.read_fields(
        {
            "generator": lambda name: look_up_name(name.as_text(), GENERATORS, "generator").__name__,
            "rows": YamlEntry.as_positive_integer,
            "transition": YamlEntry.as_integer,
            "params": lambda params: {
                key: value.as_plain_data() for key, value in params.as_mapping().items()
            },
        },
        required=["generator", "rows"],
    )
    with entry.locate_errors():
        return Concept(**values)
