"""The tuning constants of the ensemble.

An *effective sample* is the number of rows that carry as much information as one row usually does. It is
more than one row when batches are large or a class is rare.
"""

from dataclasses import dataclass
from typing import Any

from ...storage.persistent import Persistent


class Config(Persistent, tag="config"):
    """The base of the frozen dataclasses below.

    A field is left out of a saved model unless it differs from its default, so a new one needs no migration.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.unsaved = tuple(cls.__annotations__)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(type(self), name)}


@dataclass(frozen=True)
class MemberConfig(Config, tag="member_config"):
    """How a member's weight determines its effort, its refits and its suspensions."""

    full_effort_weight: float = 0.4
    """The smoothed weight from which a member gets full effort. New members start at this value."""
    min_effort: float = 0.2
    """The effort of a member without weight, which keeps it recent enough to regain some."""
    long_fit_rows: int = 50_000
    """A fit on more rows is expensive enough that full effort requires more weight."""
    long_fit_weight_factor: float = 1.5
    """The factor on `full_effort_weight` for such a fit."""
    weight_rise_samples: int = 200
    """The time constant of a rising smoothed weight. It is short, so a useful member gets CPU quickly."""
    weight_decay_samples: int = 1000
    """The time constant of a falling smoothed weight, in effective samples."""
    trial_samples: int = 50
    """The effective samples on which a new member is scored before it can have weight."""
    idle_weight: float = 0.02
    """A member with less weight counts as idle."""
    max_idle_samples: int = 600
    """The idle effective samples after which a member is suspended, and the unit of a suspension."""
    suspension_weight: float = 0.1
    """Only a member with a lower smoothed weight is suspended."""
    max_suspension_units: int = 16
    """Consecutive suspensions double in length up to this multiple of `max_idle_samples`."""
    early_refit_effort_ratio: float = 2.5
    """A member whose effort has grown by this factor since its last fit is refitted early."""
    early_refit_speedup: float = 4.0
    """The divisor of the refit interval in that case."""
    min_refit_interval: int = 150
    """The minimum rows between fits of a learner whose fits have a fixed cost."""


@dataclass(frozen=True)
class WeightConfig(Config, tag="weight_config"):
    """How errors are accumulated, and how weights are solved from them."""

    half_lives: tuple[float, float] = (100.0, 2000.0)
    """In effective samples. The short memory follows drift, and the long one reduces variance."""
    distinct_excess_loss: float = 0.2
    """If the median member's loss exceeds the ensemble's by less than this share, the memories lengthen."""
    max_memory_factor: float = 10.0
    """The limit on the factor on the short half-life. The long one gets its square root."""
    min_half_life_batches: int = 5
    """Rows predicted in one call have correlated errors, so a memory spans at least this many calls."""
    max_batch_rows: int = 100
    """The most rows that count as one call for `min_half_life_batches`."""
    unordered_sample_rows: float = 2.0
    """From this many rows per effective sample, the rows of one round are all given the same age."""
    shock_loss_ratio: float = 3.0
    """The cap on one round's loss, relative to the recent mean. At a concept change all members fail."""
    ridge: float = 0.003
    """The relative penalty that shrinks the weights towards equal ones."""
    panel_ridge: float = 0.025
    """The same for series predicted together, whose shared shocks make their rows less informative."""
    min_weight: float = 0.05
    """A member with less weight is not worth the cost of its prediction, and gets none."""
    min_relative_error: float = 0.2
    """The floor on an error, in mean errors, when reweighting squared errors to another loss."""
    max_relative_error: float = 50.0
    """The cap on the ensemble's error in one row, in mean errors."""
    max_member_error_ratio: float = 1000.0
    """The cap on a member's error in one row, relative to the ensemble's."""
    probability_floor: float = 0.1
    """The floor on a probability in the approximation of the log loss, relative to the class frequency."""
    error_scale_rows: int = 500
    """The rows over which the mean error is taken."""
    new_member_loss_ratio: float = 1.03
    """A new member's initial loss, relative to the ensemble's, so that it starts without weight."""
    initial_solve_rows: int = 200
    """A first round with at least this many rows is solved by plain least squares before reweighting."""
    min_correction_rows: int = 30
    """The scored rows required before residual corrections can have weight."""
    correction_penalty_per_row: float = 0.004
    """The loss added to a correction for each further row that shares it, relative to the ensemble's."""
    correction_limit: tuple[float, float] = (2.0, 20.0)
    """(a, b): a correction shared by n rows is capped at a + b / n mean errors."""
    squared_persistence_range: tuple[float, float] = (0.25, 0.96)
    """The bounds on the square of `Weights.persistence`."""
    autocorrelation_range: tuple[float, float] = (0.07, 0.2)
    """The error autocorrelations up to which a stream is stationary, and from which it is not."""
    time_invariant_share: float = 0.7
    """The long-horizon weight moved to time-invariant members on a non-stationary stream."""
    local_average_share: float = 0.55
    """The long-horizon weight then moved to the best local-average members."""
    max_local_average_excess: float = 0.15
    """With this much more loss than the time-invariant members, they get none of that share."""


@dataclass(frozen=True)
class SearchConfig(Config, tag="ensemble_search_config"):
    """The size of a search that tunes one built-in member."""

    min_weight: float = 0.2
    """The total smoothed weight that the tunable members need for a search to be worth its cost."""
    candidate_count: int = 8
    """The candidates at `effort=1`."""
    sample_rows: int = 32_000
    """The rows at `effort=1`."""
    sample_cells: int = 4_000_000
    """The limit on rows times columns at `effort=1`."""
    candidate_exponent: float = 0.7
    sample_exponent: float = 0.3
    """The powers of `effort` that scale candidates and rows. They sum to 1, so the cost is proportional."""
    rows_per_case: int = 20
    """The sample grows until it has one minority label for this many rows of its usual size."""
    data_zones: tuple[float, ...] = (0.25, 1.0)
    """The shares of the sample on which candidates are evaluated in turn."""
    min_rows: int = 2500
    """The minimum rows of one evaluation, below which candidates rank unreliably."""


@dataclass(frozen=True)
class EnsembleConfig(Config, tag="ensemble_config"):
    """The size of the pool, the scoring rounds and the validation of a first fit."""

    member: MemberConfig = MemberConfig()
    weights: WeightConfig = WeightConfig()
    search: SearchConfig = SearchConfig()

    search_slot_count: int = 2
    """The slots for search winners, in addition to the initial members."""
    challenger_count: int = 2
    """The members that get a challenger after a drift."""
    challenger_win_weight: float = 0.6
    """The total weight above which the challengers have won."""
    trial_cases: int = 10
    """The informative labels, such as minority rows, without which the challengers' trial does not end."""
    short_window_rows: int = 500
    """The window of the copy of a user's pipeline that restarts on drift."""
    medium_window_rows: int = 4000
    """The window of the main copy of a user's pipeline that is not incremental."""
    long_history_rows: int = 20_000
    """From this many rows, fits are expensive enough to screen members and to tune only scalable ones."""
    search_winner_weight: float = 1.0
    """The smoothed weight of the search winner on a long history, before any member has been scored."""
    replaceable_effort: float = 0.5
    """On a long history, a search winner replaces an equal member that was fitted with less effort."""

    round_rows: int = 100
    """The rows between two updates of the weights, which amortises the cost of scoring all members."""
    rounds_since_change: int = 4
    """After a change, a round is at most the rows since the change divided by this."""
    max_scored_cells: int = 100_000
    """The most rows times outputs that are predicted at once, or scored in one round. It bounds memory."""
    max_stored_cells: int = 1_000_000
    """The most rows times outputs of one call for which member outputs wait for late labels."""
    max_sample_rows: int = 20_000
    """Rows beyond this in one round do not increase the rows per effective sample."""
    sample_size_rate: float = 0.5
    """The smoothing rate of the rows per effective sample, for each round."""
    rare_class_share: float = 0.1
    """Below this share of minority rows, an effective sample is as many rows as hold that share."""
    max_rarity: float = 50.0
    """The most rows per effective sample that a rare class can cause."""
    minority_prior_rows: int = 10
    """The pseudo-count added to the minority rows."""
    class_count_decay: float = 0.99
    """The decay of the class counts, for each round."""

    min_validation_rows: int = 80
    """A fit on fewer rows holds none out to initialise the weights."""
    unscored_history_ratio: int = 100
    """Rows are held out if the fit has this many times more rows than have been scored."""
    holdout_rows: int = 500
    """The minimum held-out rows, unless that exceeds the maximum share."""
    holdout_cases: int = 50
    """The informative labels, such as minority rows, that the held-out rows should contain."""
    holdout_divisors: tuple[int, int] = (30, 4)
    """The held-out rows are between the fitted rows divided by the first and by the second."""
    max_skipped_ranges: int = 10
    """The row ranges of other concepts that a restored ensemble remembers."""
