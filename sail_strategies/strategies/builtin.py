"""The six classic strategies, after Celik and Vanschoren (2021)."""

from .actions import PipelineActions
from .actions import PipelineActionType as Do
from .base import PipelineStrategy


class DetectAndIncrement(PipelineStrategy, tag="detect_and_increment"):
    """Search once. On drift, continue to train the final model, which must be incremental.

    Parameters
    ----------
    search_method, search_data_size, cumulative_scorer, drift_detector, incremental_training
        As for `PipelineStrategy`. Each one left at None is taken from `SAILAutoPipeline`.
    """

    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.DETECT_DRIFT,
        Do.PARTIAL_FIT_MODEL,
        back_to=Do.DETECT_DRIFT,
    )


class DetectAndRetrain(PipelineStrategy, tag="detect_and_retrain"):
    """Search once. On drift, fit the final model from scratch on the rows since the change.

    Parameters
    ----------
    search_method, search_data_size, cumulative_scorer, drift_detector, incremental_training
        As for `PipelineStrategy`. Each one left at None is taken from `SAILAutoPipeline`.
    """

    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.DETECT_DRIFT,
        Do.FIT_MODEL,
        back_to=Do.DETECT_DRIFT,
    )


class DetectAndWarmStart(PipelineStrategy, tag="detect_and_warm_start"):
    """On drift, collect the rows since the change and search again, starting from the current best.

    Parameters
    ----------
    search_method, search_data_size, cumulative_scorer, drift_detector, incremental_training
        As for `PipelineStrategy`. Each one left at None is taken from `SAILAutoPipeline`.
    """

    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.DETECT_DRIFT,
        Do.DATA_COLLECTION,
        Do.WARM_START_FIND_BEST_PIPELINE,
        back_to=Do.DETECT_DRIFT,
    )


class DetectAndRestart(PipelineStrategy, tag="detect_and_restart"):
    """On drift, collect the rows since the change and search again from scratch.

    Parameters
    ----------
    search_method, search_data_size, cumulative_scorer, drift_detector, incremental_training
        As for `PipelineStrategy`. Each one left at None is taken from `SAILAutoPipeline`.
    """

    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.DETECT_DRIFT,
        back_to=Do.DATA_COLLECTION,
    )


class PeriodicRestart(PipelineStrategy, tag="periodic_restart"):
    """Search from scratch on every `search_data_size` rows, without a drift detector.

    Parameters
    ----------
    search_method, search_data_size, cumulative_scorer, drift_detector, incremental_training
        As for `PipelineStrategy`. Each one left at None is taken from `SAILAutoPipeline`.
    """

    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.CUMULATIVE_SCORING,
        back_to=Do.DATA_COLLECTION,
    )


class PrequentialTraining(PipelineStrategy, tag="prequential_training"):
    """Search once, then train the whole pipeline, which must be incremental, on every batch.

    Parameters
    ----------
    search_method, search_data_size, cumulative_scorer, drift_detector, incremental_training
        As for `PipelineStrategy`. Each one left at None is taken from `SAILAutoPipeline`.
    """

    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.CUMULATIVE_SCORING,
        Do.PARTIAL_FIT_PIPELINE,
        back_to=Do.CUMULATIVE_SCORING,
    )
