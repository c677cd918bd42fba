"""Periodically fit a challenger, and promote it if it beats the model in service on later rows."""

from sail_strategies import SAILAutoPipeline, drifting_stream
from sail_strategies.strategies import PipelineAction, PipelineActions, PipelineStrategy
from sail_strategies.strategies import PipelineActionType as Do


class ChampionAndChallenger(PipelineStrategy):
    """Each trial fits on `search_data_size` rows, and compares the models on half as many new ones."""

    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        "start_trial",
        PipelineAction("end_trial", waits=True),
        back_to="start_trial",
    )

    def start_trial(self) -> None:
        self.challenger = self.fit_challenger(self.window.last(self.search_data_size))
        self.trial_start = self.rows_seen

    def end_trial(self) -> bool:
        if self.rows_seen - self.trial_start < self.search_data_size // 2:
            return False
        unseen_rows = self.window.since(self.trial_start)
        if self.score_model(self.challenger, unseen_rows) > self.score_model(self.learner, unseen_rows):
            self.promote(self.challenger)
        return True


if __name__ == "__main__":
    model = SAILAutoPipeline(pipeline_strategy=ChampionAndChallenger, random_state=0)
    for X, y in drifting_stream(6000, drifts=1):
        model.train(X, y)
    print(model.recent_metrics, [event.row for event in model.events if event.kind == "promoted"])
