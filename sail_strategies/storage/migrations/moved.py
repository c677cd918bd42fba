"""The current import paths of the names that pickles in format-1 and format-2 files refer to."""

MOVED: dict[str, str] = {
    "sail_strategies.evaluation.scorer:CumulativeScorer": "sail_strategies.metrics.scorer:CumulativeScorer",
    "sail_strategies.learners.base:Learner": "sail_strategies.strategies:Learner",
    "sail_strategies.learners.baseline:Baseline": "sail_strategies.models.baseline:Baseline",
    "sail_strategies.learners.pipeline:PipelineLearner": (
        "sail_strategies.models.adapters.pipeline:PipelineLearner"
    ),
}
"""From an old path to the current one: "module:name" for one name, or "module" for all names in it."""


def get_current_path(path: str) -> str:
    """Return the current "module:name" for `path`, which is unchanged if it has not moved."""
    if path in MOVED:
        return MOVED[path]
    module, _, name = path.partition(":")
    return f"{MOVED.get(module, module)}:{name}"
