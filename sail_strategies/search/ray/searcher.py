"""Adapts a Ray Tune searcher to a discrete search space."""

import math
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from ..encoding import PointEncoder
from ..space import Point
from ..study import Study

METRIC = "score"
MODE = "max"
MAX_REPEATED_SUGGESTIONS = 10  # After this many known candidates in a row, a random new one is used.

TuneResult = dict[str, Any]


def build_param_space(encoder: PointEncoder, use_categorical: bool) -> dict[str, Any]:
    """Return Tune's search space. Without `use_categorical`, unordered dimensions are intervals too."""
    param_space: dict[str, Any] = {}
    for name, dimension in encoder.dimensions.items():
        if use_categorical and not dimension.ordered:
            param_space[name] = tune.choice(list(range(dimension.size)))
        else:
            param_space[name] = tune.uniform(0, dimension.size)
    return param_space


def build_config(encoder: PointEncoder, point: Point) -> dict[str, Any]:
    """Return Tune's config for `point`. Index `i` of an ordered dimension is the midpoint `i + 0.5`."""
    indices = encoder.encode_point(point)
    return {
        name: indices.get(name, 0) + (0.5 if dimension.ordered else 0)
        for name, dimension in encoder.dimensions.items()
    }


class DeduplicatingSearcher(Searcher):
    """Wraps `searcher`, so that the start points of `study` run first and no candidate runs twice.

    When `searcher` suggests a known candidate, it receives the known score. If it keeps doing so, the next
    candidate comes from `fallback_points`.
    """

    def __init__(self, study: Study, searcher: Any, fallback_points: list[Point]) -> None:
        super().__init__(METRIC, MODE)
        self._space = study.space
        self._encoder = PointEncoder(study.space)
        self._searcher = searcher
        self._pending_starts = list(study.start_points)
        self._fallback_points = fallback_points
        self._point_by_trial: dict[str, Point] = {}
        self._last_result_by_trial: dict[str, TuneResult] = {}
        # By candidate key: None while its trial runs, and an empty dict if the trial failed.
        self._final_results: dict[Hashable, TuneResult | None] = {}
        # By candidate key: the trial ids under which `searcher` suggested it and awaits a result.
        self._request_ids: defaultdict[Hashable, list[str]] = defaultdict(list)
        try:
            param_space = build_param_space(self._encoder, use_categorical=True)
            accepted = searcher.set_search_properties(METRIC, MODE, param_space)
        except ValueError:  # Some searchers support only continuous dimensions.
            param_space = build_param_space(self._encoder, use_categorical=False)
            accepted = searcher.set_search_properties(METRIC, MODE, param_space)
        if not accepted:
            raise ValueError("searcher has its own search space. Omit it; the search uses param_grid.")

    def suggest(self, trial_id: str) -> Any:
        """Return the config of a new candidate, None to wait for running trials, or `FINISHED`."""
        if self._pending_starts:
            return self._assign_point(trial_id, self._pending_starts.pop(0))
        for attempt in range(MAX_REPEATED_SUGGESTIONS):
            request_id = f"{trial_id}-{attempt}"
            config = self._searcher.suggest(request_id)
            if config in (None, self.FINISHED):
                has_running_trials = None in self._final_results.values()
                return config if has_running_trials else self.FINISHED
            point = self._encoder.decode_point(config)
            key = self._space.get_cache_key(point)
            self._request_ids[key].append(request_id)
            if key not in self._final_results:
                return self._assign_point(trial_id, point)
            self._report_final_result(key)
        for point in self._fallback_points:
            if self._space.get_cache_key(point) not in self._final_results:
                return self._assign_point(trial_id, point)
        return self.FINISHED

    def on_trial_result(self, trial_id: str, result: TuneResult) -> None:
        self._last_result_by_trial[trial_id] = result
        self._forward_call("on_trial_result", trial_id, result)

    def on_trial_complete(self, trial_id: str, result: TuneResult | None = None, error: bool = False) -> None:
        point = self._point_by_trial[trial_id]
        key = self._space.get_cache_key(point)
        # Tune passes no result for a trial that it stopped while the trial was paused.
        result = result or self._last_result_by_trial.get(trial_id, {})
        has_score = math.isfinite(result.get(METRIC, math.nan)) and not error
        self._final_results[key] = result if has_score else {}
        if has_score and not self._request_ids[key]:
            with suppress(NotImplementedError):
                self._searcher.add_evaluated_point(build_config(self._encoder, point), result[METRIC])
        self._report_final_result(key)

    # BOHB's scheduler calls these two methods on the searcher.
    def on_pause(self, trial_id: str) -> None:
        self._forward_call("on_pause", trial_id)

    def on_unpause(self, trial_id: str) -> None:
        self._forward_call("on_unpause", trial_id)

    def save(self, checkpoint_path: str) -> None:
        """Do nothing, because a search is never resumed from disk."""

    def _assign_point(self, trial_id: str, point: Point) -> dict[str, Any]:
        """Record that `trial_id` runs `point`, and return its config."""
        self._point_by_trial[trial_id] = point
        self._final_results[self._space.get_cache_key(point)] = None
        return build_config(self._encoder, point)

    def _report_final_result(self, key: Hashable) -> None:
        """If candidate `key` has finished, report its result once for each time that it was suggested."""
        result = self._final_results[key]
        if result is not None:
            for request_id in self._request_ids.pop(key, ()):
                self._searcher.on_trial_complete(request_id, result or None, error=not result)

    def _forward_call(self, method_name: str, trial_id: str, *arguments: Any) -> None:
        """Call `method_name` of the wrapped searcher, if that searcher suggested the point of `trial_id`."""
        request_ids = self._request_ids[self._space.get_cache_key(self._point_by_trial[trial_id])]
        if request_ids:
            getattr(self._searcher, method_name)(request_ids[0], *arguments)
