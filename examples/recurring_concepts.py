"""Store the model of each concept, and restore it when that concept recurs."""

from sail_strategies import SAILAutoPipeline, drifting_stream
from sail_strategies.strategies import Model, PipelineAction, PipelineActions, PipelineStrategy
from sail_strategies.strategies import PipelineActionType as Do

TEST_ROWS = 100
MAX_STORED_MODELS = 10


class ReuseStoredModels(PipelineStrategy):
    """On drift, compare the stored models with a new fit on the latest rows, and serve the best."""

    each_batch = (Do.REFIT_WHEN_DUE,)  # Without RESTORE_MODEL, since `reuse_or_refit` decides.
    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.DETECT_DRIFT,
        PipelineAction("reuse_or_refit", waits=True),
        back_to=Do.DETECT_DRIFT,
    )
    stored: tuple[Model, ...] = ()

    def reuse_or_refit(self) -> bool:
        rows = self.window.since(self.concept_start)
        if len(rows) < 2 * TEST_ROWS:
            return False
        challenger = self.fit_challenger(rows[:-TEST_ROWS])
        best_model = max(
            [*self.stored, challenger], key=lambda model: self.score_model(model, rows[-TEST_ROWS:])
        )
        self.stored = (*self.stored, self.keep_model())[-MAX_STORED_MODELS:]
        if best_model is challenger:
            self.fit_model()
        else:
            self.go_back_to(best_model)
        return True


if __name__ == "__main__":
    model = SAILAutoPipeline(pipeline_strategy=ReuseStoredModels, random_state=0)
    for X, y in drifting_stream(9000, drifts=5):  # The fifth concept is the first again.
        model.train(X, y)
    print(model.metrics, [(event.row, event.kind) for event in model.events if event.kind != "refit"])
