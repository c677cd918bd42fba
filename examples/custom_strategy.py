"""A strategy with a custom action: after a drift, refit, and search only if the score does not recover."""

from sail_strategies import SAILAutoPipeline, check_strategy, drifting_stream
from sail_strategies.strategies import PipelineAction, PipelineActions, PipelineStrategy
from sail_strategies.strategies import PipelineActionType as Do


class RefitThenSearch(PipelineStrategy):
    """Refit on drift. After `search_data_size` rows, search if the recent score is below the overall one."""

    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.DETECT_DRIFT,
        Do.FIT_MODEL,
        PipelineAction("search_unless_recovered", waits=True),
        back_to=Do.DETECT_DRIFT,
    )

    def search_unless_recovered(self) -> bool:
        if not self.data_collection():
            return False
        scorer = self.cumulative_scorer
        metric_name = scorer.names[0]
        recent = scorer.recent_values[metric_name]
        overall = scorer.values[metric_name]
        recovered = recent >= overall if scorer.bigger_is_better else recent <= overall
        self.emit("verdict", recovered=recovered, recent=recent, overall=overall)
        return recovered or self.warm_start_find_best_pipeline()


if __name__ == "__main__":
    check_strategy(RefitThenSearch)
    model = SAILAutoPipeline(pipeline_strategy="RefitThenSearch", random_state=0)
    print(model.strategy)
    for X, y in drifting_stream(6000, drifts=2):
        model.train(X, y)
    for event in model.events:
        if event.kind != "refit":
            print(event.row, event.kind, event.details)
    print(model.metrics)
