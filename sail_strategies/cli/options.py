"""The options that several commands share. One that is left out is empty, so a run file can set it."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
PROBABILITY: click.ParamType = click.FloatRange(0, 1, min_open=True, max_open=True)
POSITIVE_INTEGER = click.IntRange(1)


def combine_options(*options: Decorator) -> Decorator:
    """Return one decorator that adds `options`, in this order in the help."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def make_list_option(*declarations: str, help: str, metavar: str = "NAMES") -> Decorator:
    """Return an option that may be repeated, or list several values with commas."""
    return click.option(
        *declarations,
        metavar=metavar,
        multiple=True,
        callback=lambda context, parameter, values: _split_commas(values),
        help=help,
    )


def make_batch_size_option(help: str) -> Decorator:
    """Return the option `--batch-size`, whose default differs between the commands."""
    return click.option("--batch-size", type=POSITIVE_INTEGER, metavar="N", help=help)


def to_entities_param(keys: list[tuple[str, ...]]) -> Any:
    """Return the model's `entities`, given the columns of each key. "auto" and "none" are keywords."""
    if keys == [("auto",)]:
        return "auto"
    if keys == [("none",)]:
        return []
    return [key[0] if len(key) == 1 else key for key in keys]


def parse_label(text: str) -> str | int | float | bool:
    """Return a label as the file readers type it: a boolean, a number or text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number


def parse_probabilities(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> list[float]:
    """Return the numbers between 0 and 1 that `values` list with commas."""
    return [PROBABILITY.convert(value, parameter, context) for value in _split_commas(values)]


def _split_commas(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip())


def _make_choice(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


def _parse_entities(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> Any:
    if not values:
        return None
    return to_entities_param([tuple(map(str.strip, key.split("+"))) for key in _split_commas(values)])


def _parse_threshold(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    if value is None:
        return None
    label, separator, number = value.rpartition("=")
    threshold = PROBABILITY.convert(number, parameter, context)
    return {label: threshold} if separator else threshold


def _parse_costs(
    context: click.Context, parameter: click.Parameter, value: tuple[float, float] | None
) -> Any:
    return value and {"false_positive": value[0], "false_negative": value[1]}


def _parse_default_label(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    return None if value is None else parse_label(value)


task = click.option(
    "--task",
    type=_make_choice("classification", "regression", "anomaly", "clustering"),
    help="Needed if the target is ambiguous. The last two need no --target.",
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="The random seed. [default: 0]"
)
strategy = click.option("--strategy", metavar="NAME", help="Such as DetectAndRetrain or PrequentialTraining.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace earlier results at --out.")
imports = click.option(
    "--import",
    "imports",
    metavar="MODULE",
    multiple=True,
    help="Import a module, to use its strategies and estimators. Repeatable.",
)
interval = click.option(
    "--interval", type=PROBABILITY, metavar="COVERAGE", help="Add bounds, such as for 0.9."
)
explain = click.option("--explain", type=POSITIVE_INTEGER, metavar="K", help="Add each row's K main reasons.")
time_column = click.option(
    "--time-column", metavar="COLUMN", help="When each row happened. [default: detected]"
)
checkpoint_seconds = click.option(
    "--checkpoint-seconds",
    type=click.FloatRange(0),
    metavar="S",
    help="The time between saves. [default: 10]",
)
data_paths = click.argument("paths", metavar="DATA", nargs=-1)

decision_options = combine_options(
    click.option(
        "--threshold",
        metavar="[CLASS=]P",
        callback=_parse_threshold,
        help="Predict the positive class from probability P on.",
    ),
    click.option(
        "--costs",
        type=click.FloatRange(0),
        nargs=2,
        metavar="FP FN",
        callback=_parse_costs,
        help="The costs of a false positive and a false negative.",
    ),
    click.option(
        "--false-alarm-rate",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        metavar="P",
        help="For anomalies, the share of normal rows to flag. [default: 0.01]",
    ),
)

pending_options = combine_options(
    click.option("--label-window", metavar="LAG", help="How long a label can take: 14d, 36h, 500 (rows)."),
    click.option(
        "--default-label",
        metavar="LABEL",
        callback=_parse_default_label,
        help="The label of a row whose window closes without one.",
    ),
    click.option(
        "--max-pending",
        type=POSITIVE_INTEGER,
        metavar="N",
        help="Rows that may wait for labels. [default: 100000]",
    ),
)

regime_duration = click.option(
    "--regime-duration",
    metavar="LAG",
    help="For anomalies, after how long a fault is normal: 2h, 7d, 500 (rows).",
)

forecast_options = combine_options(
    click.option("--horizon", type=POSITIVE_INTEGER, metavar="STEPS", help="How far ahead to forecast."),
    click.option("--holidays", metavar="COUNTRY", help="Use its public holidays, such as US or DE-BY."),
    click.option("--pretrained", metavar="MODEL", help="Add a member such as amazon/chronos-2."),
)

format_options = combine_options(
    click.option("--missing", metavar="VALUE", multiple=True, help="A missing value, such as -200."),
    click.option(
        "--dates", type=_make_choice("day-first", "month-first", "year-first"), help="How to read 01/02/03."
    ),
    click.option(
        "--time-format", metavar="FORMAT", help="For strptime, such as '%d.%m.%Y %H:%M' or '%Y-%V'."
    ),
    click.option("--month-names", metavar="NAMES", help="The 12 month names, if they are not English."),
    click.option("--decimal", type=_make_choice(".", ","), help="How to read 1,234."),
    click.option("--delimiter", metavar="CHARACTER", help="Separates the columns. [default: detected]"),
    click.option("--encoding", metavar="NAME", help="Such as cp1252. [default: UTF-8]"),
    click.option("--sheet", metavar="NAME", help="Of a workbook. [default: the one with the target]"),
    click.option(
        "--bad-lines", metavar="FILE", help="Write invalid lines there with their cause, and continue."
    ),
)

file_options = combine_options(
    click.option("--id-column", metavar="COLUMN", help="Copied to the predictions, and not an input."),
    format_options,
)

column_options = combine_options(
    click.option("--target", metavar="COLUMN", help="The column to predict, or several: a,b."),
    click.option("--config", metavar="FILE", help="A run file. DATA replaces its data."),
    click.option("--ignore", metavar="COLUMN", multiple=True, help="Not an input. Repeatable."),
    click.option("--text", metavar="COLUMN", multiple=True, help="Holds categories, whatever it looks like."),
    time_column,
)

stream_options = combine_options(
    data_paths,
    column_options,
    task,
    click.option("--keep-order", is_flag=True, default=None, help="Do not sort the rows by time."),
    click.option("--delay", "--label-delay", metavar="LAG", help="How late labels are: 500 (rows), 24h, 7d."),
    pending_options,
    file_options,
    make_batch_size_option("Rows that are predicted before their labels are learned. [default: 100]"),
)

model_options = combine_options(
    make_list_option("--metric", "metrics", help="A river metric. Repeatable; the first drives the search."),
    click.option(
        "--entities",
        metavar="COLUMNS",
        multiple=True,
        callback=_parse_entities,
        help="The entity keys: customer,terminal or store+dept (one key) or none. [default: auto]",
    ),
    click.option(
        "--effort",
        type=click.FloatRange(0, min_open=True),
        metavar="FACTOR",
        help="CPU for the built-in models and their search. [default: 1]",
    ),
    click.option("--search", metavar="NAME", help="Such as bayes, pattern, grid or random."),
    click.option(
        "--search-data-size", type=POSITIVE_INTEGER, metavar="N", help="Rows for one search. [default: 1000]"
    ),
    seed,
    imports,
)

output_options = combine_options(
    click.option("--out", metavar="DIR", help="The directory for the results."),
    overwrite,
    click.option("--report/--no-report", default=None, help="Write report.html. [default: yes]"),
)

partition_options = combine_options(
    click.option(
        "--partitions", type=POSITIVE_INTEGER, metavar="N", help="Run N models in parallel, on Ray."
    ),
    make_list_option("--partition-by", metavar="COLUMNS", help="The columns that decide a row's partition."),
    click.option("--ray-address", metavar="HOST:PORT", help="A Ray cluster. [default: the local cores]"),
)

queue_options = combine_options(
    click.option(
        "--position-column", metavar="COLUMN", help="A queue's offset: rows up to the last are skipped."
    ),
    click.option("--partition-column", metavar="COLUMN", help="Each of its values has positions of its own."),
    click.option("--label-topic", metavar="TOPIC", help="A Kafka topic with labels by id."),
    click.option("--output-topic", metavar="TOPIC", help="A Kafka topic for the predictions."),
    click.option("--kafka-config", metavar="FILE", help="Kafka client properties, such as TLS and SASL."),
    click.option("--stop-at-end", is_flag=True, default=None, help="Stop when the Kafka topics are read."),
)
