"""Assign each column of a file its role: target, input, id, time, queue position, or ignored."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..data.values import Kind
from ..data.values.column_names import normalize_name
from ..naming import look_up_name
from .blocks import Block, GeneratedName, map_cells, normalize_text
from .errors import InputError
from .options import FileOptions

MIN_LEAK_ROWS = 30
"""In fewer rows, an input may equal the target by chance."""
MAX_LISTED_NAMES = 30
"""The column names that an error message lists."""


class ColumnNames:
    """Finds a file's column from a name that may differ in letter case, spaces and underscores."""

    def __init__(self, names: Collection[str]) -> None:
        self._names: dict[str, str] = {}
        self._names_by_key: dict[str, list[str]] = {}
        for name in names:
            self.add_name(name)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def add_name(self, name: str) -> None:
        if name not in self._names:
            self._names[name] = name
            self._names_by_key.setdefault(normalize_name(name), []).append(name)

    def find_name(self, name: str, role: str) -> str:
        """Return the column `name` as the file spells it. `role` describes it in an error message."""
        matches = self._names_by_key.get(normalize_name(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches and name not in matches:
            raise InputError(
                f"the {role} {name!r} may be {' or '.join(map(repr, matches))}. Spell it exactly."
            )
        try:
            return look_up_name(normalize_text(name), self._names, role)
        except ValueError as error:
            if all(re.fullmatch(r"column \d+", known) for known in self._names):
                last_name = f"'column {len(self._names)}'"
                raise InputError(
                    f"the file has no header, so there is no {role} {name!r}. Add one, or call the columns "
                    f"'column 1' to {last_name}, as in --target {last_name}."
                ) from None
            is_unsplit = len(self._names) == 1 or any(re.search(r"[,;\t|]", known) for known in self._names)
            advice = " If the columns are split wrongly, pass --delimiter." if is_unsplit else ""
            raise InputError(f"{error}{advice}") from None

    def find_optional_name(self, name: str | None, role: str) -> str | None:
        return self.find_name(name, role) if name else None

    def has_match(self, name: str) -> bool:
        try:
            self.find_name(name, "column")
        except InputError:
            return False
        return True

    def split_lists(self, names: Sequence[str]) -> list[str]:
        """Split each of `names` at commas, unless it is a column's name as a whole."""
        return [
            part.strip() for name in names for part in ([name] if self.has_match(name) else name.split(","))
        ]


class ColumnRoles:
    """The role of each column, from the options and a sample of the file.

    Parameters
    ----------
    sample : Block
        The first rows.
    options : FileOptions
        The user's options.
    model_inputs : mapping, optional
        The columns of a trained model with their kinds. The inputs are then exactly these.

    Attributes
    ----------
    targets : dict
        The task that the options give to each target column, or None.
    id, time, position, partition : str or None
        The columns with those roles, as the file spells them.
    inputs : dict
        The file's name for each column of X.
    category_names : set of str
        The columns that the user or the file declares to be text.
    unused_names : list of str
        The id and the ignored columns, which may still give the time order.
    notes : list of str
        Messages for the user.
    """

    def __init__(self, sample: Block, options: FileOptions, model_inputs: Mapping[str, Kind] | None) -> None:
        self.names = names = ColumnNames(sample.columns)
        self.notes: list[str] = []
        targets = options.list_targets(names.has_match)
        self.targets = {names.find_name(name, "target column"): task for name, task in targets}
        if len(self.targets) < len(targets):
            raise InputError(f"the target {options.target!r} names a column twice.")
        self.position = names.find_optional_name(options.position_column, "position column")
        self.partition = names.find_optional_name(options.partition_column, "partition column")
        self.id = names.find_optional_name(options.id_column, "id column") or self.position
        self.time = names.find_optional_name(options.time_column, "time column")
        may_gain_keys = sample.syntax.startswith("json")
        self._ignored_names = {
            name if may_gain_keys and not names.has_match(name) else names.find_name(name, "column to ignore")
            for name in names.split_lists(options.ignore)
        }
        unnamed = (name for name in sample.columns if isinstance(name, GeneratedName))
        self._blank_names = {name for name in unnamed if not any(map_cells(sample.columns[name]))}
        self._optional_names: set[str] = set()
        """The inputs that some earlier row has lacked."""
        self._model_inputs = model_inputs

        self.inputs = self._select_inputs(sample)
        if not self.inputs:
            raise InputError("no column is left to predict from.")
        for target in self.targets:
            if target in (self.id, self.time, self.position, *self._ignored_names):
                raise InputError(
                    f"{target!r} is the target, so it cannot also be the id, the time or ignored."
                )
            self._note_copies_of_target(sample, target)
        self.category_names = {
            names.find_name(name, "text column") for name in names.split_lists(options.text)
        }
        self.category_names |= sample.category_names
        self.unused_names = [
            name for name in sample.columns if name == self.id or name in self._ignored_names
        ]

    def get_declared_kinds(self) -> dict[str, Kind]:
        """Return the kind of each column to read, which is "empty" unless the model or an option gives it."""
        names = filter(None, (*self.inputs.values(), *self.targets, self.time))
        kinds: dict[str, Kind] = dict.fromkeys(names, "empty")
        kinds |= {self.inputs[name]: kind for name, kind in (self._model_inputs or {}).items()}
        return kinds | dict.fromkeys(self.category_names & kinds.keys(), "text")

    def add_new_inputs(self, block: Block, is_allowed: bool) -> list[str]:
        """Add the columns that are new in `block` as inputs and return them, or refuse them."""
        if self._model_inputs is not None:
            return []
        new_names: list[str] = []
        for name, cells in block.columns.items():
            is_known = name in self.names and name not in self._blank_names
            if is_known or name in self._ignored_names:
                continue
            rows = np.flatnonzero(map_cells(cells) != "")
            if not len(rows):
                continue
            if not is_allowed or name in self._blank_names:
                cause = (
                    f" has a value for {name!r}, which no earlier row has. "
                    "Give the column in the first row too, or pass it to --ignore."
                )
                raise block.make_error(dict.fromkeys(rows.tolist(), cause), name)
            self._check_not_renamed(block, name, rows)
            new_names.append(name)
        if is_allowed:
            self._optional_names |= {
                name for name in (*self.inputs, *new_names) if block.get_cells(name).null_count
            }
        self._add_inputs(new_names)
        return new_names

    def restore_inputs(self, names: Collection[str]) -> None:
        """Add the `names` of a resumed model, which the first rows of its queue may lack.

        If those rows also have unknown keys, nothing is added, so that the model reports a rename.
        """
        if self.inputs.keys() <= set(names):
            self._add_inputs([name for name in names if name not in self.inputs])

    def check_no_repeated_header(self, block: Block) -> None:
        """Refuse a row that repeats the header, as concatenated files have."""
        if not self.targets or block.syntax == "typed":
            return
        target = next(iter(self.targets))
        labels = block.get_cells(target)
        row = labels.index(target).as_py() if labels.type == "string" else -1
        names = (name for name in self.inputs.values() if not isinstance(name, GeneratedName))
        if row >= 0 and all(
            normalize_text(str(block.get_cells(name)[row].as_py())) == name for name in names
        ):
            raise block.make_error({row: " repeats the header. Remove it, or pass the files separately."})

    def _add_inputs(self, names: list[str]) -> None:
        for name in names:
            self.names.add_name(name)
            self.inputs[name] = name

    def _select_inputs(self, sample: Block) -> dict[str, str]:
        excluded = {
            *self.targets,
            self.id,
            self.position,
            self.partition,
            *self._ignored_names,
            *self._blank_names,
        }
        first_name = next(iter(sample.columns), "")
        is_unnamed = isinstance(first_name, GeneratedName) and first_name not in excluded
        if is_unnamed and "".join(map_cells(sample.columns[first_name])).isdecimal():
            excluded.add(first_name)
            self.notes.append("The first column has no name and is read as row numbers. It is not an input.")
        candidates = [name for name in sample.columns if name not in excluded]
        model_inputs = self._model_inputs
        if model_inputs is None:
            return {str(name): name for name in candidates}
        was_trained_on_arrays = all(map(str.isdecimal, model_inputs))
        has_known_column = any(map(self.names.has_match, model_inputs))
        if has_known_column:  # Otherwise the header or the delimiter may be wrong, which `find_name` reports.
            self._check_model_inputs(model_inputs, candidates)
        if has_known_column or not was_trained_on_arrays:
            return {name: self.names.find_name(name, "input column") for name in model_inputs}
        if len(candidates) != len(model_inputs):
            raise InputError(
                f"the model takes {len(model_inputs)} columns, in order; there are {len(candidates)}."
            )
        return dict(zip(model_inputs, candidates, strict=True))

    def _check_model_inputs(self, model_inputs: Collection[str], candidates: list[str]) -> None:
        """Raise if one of `model_inputs` is not among the file's `candidates`, under any spelling."""
        present_names = set(map(normalize_name, candidates))
        absent_names = [
            name
            for name in model_inputs
            if normalize_name(name) not in present_names and not self.names.has_match(name)
        ]
        if absent_names:
            raise InputError(
                f"the file lacks the model's input columns {absent_names[:MAX_LISTED_NAMES]}. "
                f"Its columns are {candidates[:MAX_LISTED_NAMES]}."
            )

    def _note_copies_of_target(self, sample: Block, target: str) -> None:
        if sample.row_count < MIN_LEAK_ROWS:
            return
        labels = sample.columns[target]
        self.notes += [
            f"Column {name!r} repeats the target. If it is a leak, pass it to --ignore."
            for name in self.inputs.values()
            if sample.columns[name].equals(labels) and len(labels.unique()) > 1
        ]

    def _check_not_renamed(self, block: Block, new_name: str, rows: np.ndarray) -> None:
        """Refuse `new_name` if all `rows` that have it lack an input that every earlier row had."""
        for name in self.inputs.keys() - self._optional_names:
            cells = block.get_cells(name)
            if not cells[: rows[0]].null_count and cells.take(rows).null_count == len(rows):
                raise InputError(
                    f"{block.format_location(rows[0])} lacks {name!r} and has the new key {new_name!r}, "
                    "which is probably a rename. Keep the old name.",
                    int(block.line_numbers[rows[0]]),
                    new_name,
                )
