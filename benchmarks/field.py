"""Score the default model on streams with entities, a history and late labels.

    python benchmarks/field.py DIRECTORY [STREAM...] [--no-hints] [--effort 1] [--without-search]
                               [--windows {selected,core,all}]

DIRECTORY holds a CSV file (gzipped or not) for each stream, in time order, with the columns `target` and
`step`, and `timestamp` if it has times. The rows of one step are predicted together. `streams.json` gives
each stream's "entities" (lists of columns) and "late" (the number of steps that are predicted before a
step's labels arrive), and optionally "classes" (their number) and "categories" (columns to read as text).

The first 40% of the rows are trained on in one call. The rest are scored by mean absolute error or log loss.
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from streams import WithoutSearch

from sail_strategies import SAILAutoPipeline

HISTORY_SHARE = 0.4
MIN_PROBABILITY = 1e-6
WINDOW_SEARCH = "sail_strategies.features.selection.search_candidates"


def read_stream(directory, name):
    """Return the inputs, the labels, each row's step and the stream's entry in `streams.json`."""
    metadata = json.loads((directory / "streams.json").read_text())[name]
    path = next(directory.glob(f"{name}.csv*"))
    X = pd.read_csv(path, dtype=dict.fromkeys(metadata.get("categories", []), str))
    y = X.pop("target").to_numpy()
    steps = X.pop("step").to_numpy()
    if "timestamp" in X:
        X["timestamp"] = pd.to_datetime(X["timestamp"])
    return X, y, steps, metadata


def build_model(metadata, options):
    is_classification = "classes" in metadata
    uses_hints = metadata["entities"] and not options.no_hints
    return SAILAutoPipeline(
        pipeline_strategy=WithoutSearch() if options.without_search else "DetectAndBlend",
        task="classification" if is_classification else "regression",
        scoring="LogLoss" if is_classification else "MAE",
        entities=[tuple(key) for key in metadata["entities"]] if uses_hints else "auto",
        effort=options.effort,
        random_state=0,
    )


def override_window_selection(windows):
    """Return a context in which the selection keeps no candidate ("core") or every candidate ("all")."""
    if windows == "core":
        return mock.patch(WINDOW_SEARCH, lambda *arguments: [])
    if windows == "all":
        return mock.patch(WINDOW_SEARCH, lambda candidates, *arguments: range(len(candidates)))
    return nullcontext()


def compute_losses(model, X, y, steps, metadata):
    """Stream the rows through `model`, and return the loss of each row after the history."""
    delay = metadata["late"]
    first_scored_step = steps[int(HISTORY_SHARE * len(y))]
    labelled_count = steps.searchsorted(first_scored_step - delay)
    model.train(X.iloc[:labelled_count], y[:labelled_count])
    losses = []
    for step in np.unique(steps[labelled_count:]):
        due_count, start, stop = steps.searchsorted([step - delay, step, step + 1])
        if due_count > labelled_count:
            model.label(range(labelled_count, due_count), y[labelled_count:due_count])
            labelled_count = due_count
        if "classes" in metadata:
            probabilities = model.observe_proba(X.iloc[start:stop], range(start, stop))
            step_losses = -np.log(probabilities[np.arange(stop - start), y[start:stop]].clip(MIN_PROBABILITY))
        else:
            step_losses = np.abs(model.observe(X.iloc[start:stop], range(start, stop)) - y[start:stop])
        if step >= first_scored_step:
            losses.append(step_losses)
    return np.concatenate(losses)


def measure_stream(name, options):
    X, y, steps, metadata = read_stream(options.directory, name)
    start_time = time.process_time()
    with override_window_selection(options.windows):
        losses = compute_losses(build_model(metadata, options), X, y, steps, metadata)
    return {
        "stream": name,
        "error": float(f"{losses.mean():.5g}"),
        "cpu_s": round(time.process_time() - start_time, 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-hints", action="store_true", help="let the model find the entities")
    parser.add_argument("--without-search", action="store_true")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument(
        "--windows", choices=["selected", "core", "all"], default="selected", help="the time-window features"
    )
    options = parser.parse_args()
    names = options.names or json.loads((options.directory / "streams.json").read_text())
    # A new process for each stream, so that each reports its own peak memory.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in names:
            print(json.dumps(pool.submit(measure_stream, name, options).result()), flush=True)


if __name__ == "__main__":
    main()
