"""Detect the row of totals at the end of an export, which would otherwise be one enormous sample."""

import math
import re
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from ..data.values import parse_number
from ..data.values.column_names import is_date_name, normalize_name
from ..data.values.inference import infer_kind
from .blocks import Block, ReadContext, concatenate_blocks, map_cells, normalize_text

TOTAL_PATTERN = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
"""In the first column, this label is evidence enough."""
SUMMARY_PATTERN = re.compile(
    r"((grand |sub)?total\w*|totaal|sum(me|ma|a)?|somme|gesamt\w*|insgesamt|average|mean|合計|合计|итого)\W*",
    re.IGNORECASE,
)
MIN_REFERENCE_ROWS = 10
"""The last row of a shorter block is also compared with the previous block."""
MIN_SUMMED_VALUES = 3
"""Fewer non-zero labels may equal the next label by chance."""
LONG_REFERENCE_ROWS = 1000
"""A label above the sum of so many others is the total of a longer file."""
SUM_TOLERANCE = 1e-3
"""Relative. A total is computed before the values are rounded."""


def reject_footers(blocks: Generator[Block], context: ReadContext) -> Iterator[Block]:
    """Yield `blocks`, and treat a last row that looks like totals as a bad line."""
    previous: list[Block] = []
    with closing(blocks):
        for block in blocks:
            cause = _describe_footer(block, previous, context)
            previous = [block]
            if cause:
                block = context.drop_bad_rows(block, block.make_error({block.row_count - 1: cause}))
            if block.row_count:
                yield block


def _describe_footer(block: Block, previous: list[Block], context: ReadContext) -> str | None:
    """Return the error message if the last row of `block` is a footer, and otherwise None."""
    last_cells = {name: cells[-1].as_py() for name, cells in block.columns.items()}
    last_row = {name: "" if cell is None else normalize_text(str(cell)) for name, cell in last_cells.items()}
    labels = {name: text for name, text in last_row.items() if SUMMARY_PATTERN.fullmatch(text)}
    if not labels and all(last_row.values()):
        return None

    if block.row_count < MIN_REFERENCE_ROWS:
        block = concatenate_blocks([*previous, block])
    declared_names = {
        normalize_name(part) for name in context.options.text for part in (name, *name.split(","))
    }
    label_names = [
        name
        for name, text in labels.items()
        if name not in block.category_names and normalize_name(name) not in declared_names
        if text not in _get_earlier_texts(block, name)
    ]
    if not _is_footer(block, last_row, label_names, context):
        return None
    cause = " looks like a row of totals. Remove it, or skip it with --bad-lines FILE."
    for name in label_names[:1]:
        if infer_kind(dict.fromkeys(_get_earlier_texts(block, name), 1)) == "text":
            cause += f" If {labels[name]!r} is a category, pass {name!r} to --text."
    return cause


def _is_footer(block: Block, last_row: dict[str, str], label_names: list[str], context: ReadContext) -> bool:
    """Weigh the evidence: a label such as "Total", cells that only this row lacks, and a summed target."""
    first_name = next(iter(last_row))
    if first_name in label_names and TOTAL_PATTERN.fullmatch(last_row[first_name]):
        return True
    target_key = normalize_name(context.find_key_name(last_row) if context.options.target else "")
    target = next((name for name in last_row if normalize_name(name) == target_key), None)
    if block.row_count <= 2 or (target and not last_row[target]):
        return False
    gap_names = [
        name
        for name, text in last_row.items()
        if not text and block.columns[name].null_count <= 1 and _get_earlier_texts(block, name).all()
    ]
    if label_names and gap_names:
        return True
    if target is None or not (label_names or gap_names):
        return False

    labels = map_cells(block.columns[target], _parse_any_number, float)
    if _is_sum_of_others(labels):
        return True
    if math.isnan(labels[-1]) or not any(_holds_times(block, name, context) for name in gap_names):
        return False
    # The row has no date. It is still data if it has an input and a label of the usual size.
    has_inputs = any(text for name, text in last_row.items() if name != target)
    return not has_inputs or bool(labels[-1] > MIN_SUMMED_VALUES * np.fmax.reduce(np.abs(labels[:-1])))


def _is_sum_of_others(labels: np.ndarray) -> bool:
    """Return whether the last of `labels` is the sum of the others, or of those and earlier blocks."""
    others = labels[:-1][np.isfinite(labels[:-1])]
    if np.count_nonzero(others) < MIN_SUMMED_VALUES or labels[-1] in others:
        return False
    if np.count_nonzero(others) >= LONG_REFERENCE_ROWS and labels[-1] > np.abs(others).sum():
        return True
    return math.isclose(labels[-1], others.sum(), rel_tol=SUM_TOLERANCE)


def _holds_times(block: Block, name: str, context: ReadContext) -> bool:
    if is_date_name(name) or normalize_name(name) == normalize_name(context.options.time_column or ""):
        return True
    return infer_kind({_get_earlier_texts(block, name)[-1]: 1}) == "time"


def _get_earlier_texts(block: Block, name: str) -> np.ndarray:
    return map_cells(block.columns[name][:-1])


def _parse_any_number(text: str) -> float | None:
    value = parse_number(text, ".")
    return parse_number(text, ",") if value is None else value
