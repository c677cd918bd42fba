"""Reads the labels of a request that has several targets."""

from collections.abc import Hashable
from itertools import chain
from typing import Any

from ..auto_pipeline import SAILAutoPipeline
from ..distributed import PartitionedPipeline
from ..io import FileOptions
from .errors import make_invalid_request_error, reject_invalid_input
from .messages import Label


def split_labels(labels: list[Label], target_names: list[Hashable]) -> dict[Hashable, list[Any]]:
    """Return the labels of each target that a request names. A single target has the name None."""
    names_by_key = {str(name): name for name in target_names}
    for row, label in enumerate(labels):
        if not target_names and isinstance(label, dict):
            raise make_invalid_request_error("The model has one target, so a label is not an object.", row)
        if target_names and not (
            label is None or (isinstance(label, dict) and label.keys() <= names_by_key.keys())
        ):
            raise make_invalid_request_error(
                f"The labels of a row are an object with keys among {list(names_by_key)}; got {label!r:.80}.",
                row,
            )
    if not target_names:
        return {None: labels}
    objects = [label if isinstance(label, dict) else {} for label in labels]
    keys = dict.fromkeys(chain.from_iterable(objects)) or names_by_key
    return {names_by_key[key]: [row_labels.get(key) for row_labels in objects] for key in keys}


def build_model_for_labels(
    model: SAILAutoPipeline, settings: dict[str, Any], labels: list[Label]
) -> SAILAutoPipeline | None:
    """Return a copy of the unfitted `model` with several targets, or None if `labels` do not call for that.

    The targets are those of the setting "target" if it names several, and else the keys of `labels`.
    """
    if model.is_fitted or model.target_models:
        return None
    keys = dict.fromkeys(chain.from_iterable(label for label in labels if isinstance(label, dict)))
    tasks = dict(FileOptions(settings.get("target")).list_targets(keys.__contains__))
    if len(tasks) < 2:
        tasks = keys
    if not keys or len(tasks) < 2:
        return None
    if isinstance(model, PartitionedPipeline):
        raise make_invalid_request_error("A service with --partitions takes one target.")
    targets = {name: {"task": task} if task else {} for name, task in tasks.items()}
    with reject_invalid_input():
        new_model = model.clone({"targets": targets})
        _ = new_model.engine  # It validates the settings of each target.
    return new_model
