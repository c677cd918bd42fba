"""The linked list of actions that a strategy runs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from ..storage.persistent import Persistent

Method = Callable[..., object]
MethodT = TypeVar("MethodT", bound=Method)


class PipelineActionType(Enum):
    """The built-in actions. Each is the method of `PipelineStrategy` with the same name in lower case."""

    DATA_COLLECTION = auto()
    FIND_BEST_PIPELINE = auto()
    WARM_START_FIND_BEST_PIPELINE = auto()
    CUMULATIVE_SCORING = auto()
    DETECT_DRIFT = auto()
    PARTIAL_FIT_MODEL = auto()
    PARTIAL_FIT_PIPELINE = auto()
    FIT_MODEL = auto()
    REWEIGHT = auto()
    REFIT_WHEN_DUE = auto()
    FOLLOW_UP = auto()
    RESTORE_MODEL = auto()
    DETECT_INPUT_DRIFT = auto()


@dataclass(frozen=True)
class ActionTags:
    """The properties of an action. Other actions and the runner read these, and never compare names.

    Attributes
    ----------
    waits : bool
        It returns False until new rows arrive, so a cycle that contains it terminates.
    collects_rows : bool
        It waits for the rows of a search.
    starts_cold_search : bool
        It searches without starting from the current best parameters.
    consumes_drift : bool
        It waits for a drift of the errors. Without such an action, no detector is fed.
    consumes_input_drift : bool
        It waits for a drift of the inputs, which can occur between labelled batches.
    needs_partial_fit : bool
        It works only with an incremental learner.
    runs_due_fits : bool
        It runs the fits that the model requests, so it also runs after labels are corrected.
    uses_archive : bool
        It compares archived models with the one in service. Without such an action, none is archived.
    """

    waits: bool = False
    collects_rows: bool = False
    starts_cold_search: bool = False
    consumes_drift: bool = False
    consumes_input_drift: bool = False
    needs_partial_fit: bool = False
    runs_due_fits: bool = False
    uses_archive: bool = False


DEFAULT_TAGS = ActionTags()
BUILT_IN_TAGS: dict[str, ActionTags] = {}
"""By method name, so that a subclass's override keeps the tags. `declare_action` fills it."""


def declare_action(**tags: bool) -> Callable[[MethodT], MethodT]:
    """Return a decorator that gives a method of `PipelineStrategy` these fields of `ActionTags`."""

    def register_method(method: MethodT) -> MethodT:
        BUILT_IN_TAGS[method.__name__] = ActionTags(**tags)
        return method

    return register_method


class PipelineAction(Persistent, tag="pipeline_action"):
    """One node of the list: a built-in action, or a method of your own strategy.

    Parameters
    ----------
    action : PipelineActionType, method or str
        The method or its name. It takes no arguments, and returns False to be called again after the next
        batch.
    waits : bool
        Set it for an action of your own that can return False. Such an action completes at most once for
        each batch.
    """

    def __init__(self, action: PipelineActionType | str | Method, *, waits: bool = False) -> None:
        action = getattr(action, "__name__", action)
        if not isinstance(action, PipelineActionType | str):
            raise TypeError(f"action must be a PipelineActionType, a method or its name; got {action!r}.")
        self.name = action.name.lower() if isinstance(action, PipelineActionType) else action
        self.waits = waits or self.tags.waits
        self.next: PipelineAction | None = None

    def __repr__(self) -> str:
        return f"PipelineAction({self.name!r})"

    @property
    def tags(self) -> ActionTags:
        """The properties of the built-in action with this name. They are all False for any other action."""
        return BUILT_IN_TAGS.get(self.name, DEFAULT_TAGS)


Action = PipelineAction | PipelineActionType | str | Method


class PipelineActions(Persistent, tag="pipeline_actions"):
    """A sequence of actions that ends in a cycle, and the position in it.

    Parameters
    ----------
    *actions : PipelineAction, PipelineActionType, method or str
        The actions in order.
    back_to : PipelineAction, PipelineActionType, method or str, optional
        The last action is followed by the first action with this name.

    Attributes
    ----------
    current : PipelineAction or None
        The action that runs next. None if the list is empty.
    advanced_at_row : int
        The number of labelled rows when an action last completed.

    Examples
    --------
    >>> print(PipelineActions("data_collection", "detect_drift", "fit_model", back_to="detect_drift"))
        data_collection (waits)
    ┌─> detect_drift (waits)
    └── fit_model
    """

    def __init__(self, *actions: Action, back_to: Action | None = None) -> None:
        self.current: PipelineAction | None = None
        self.advanced_at_row = 0
        self._nodes: list[PipelineAction] = []
        for position, action in enumerate(actions, 1):
            self.add_action(action, next=back_to if position == len(actions) else None)

    def __iter__(self) -> Iterator[PipelineAction]:
        return iter(self._nodes)

    def __contains__(self, action: Action) -> bool:
        name = create_node(action).name
        return any(node.name == name for node in self._nodes)

    def __str__(self) -> str:
        cycle_length = len(self._get_cycle())
        margins = ["    "] * (len(self._nodes) - cycle_length) + ["│   "] * cycle_length
        if cycle_length:
            margins[-1] = "└── "
            margins[-cycle_length] = "┌─> " if cycle_length > 1 else " ↻  "
        return "\n".join(
            margin + node.name + (" (waits)" if node.waits else "")
            for margin, node in zip(margins, self._nodes, strict=True)
        )

    @property
    def current_tags(self) -> ActionTags:
        """The tags of the current action."""
        return self.current.tags if self.current else DEFAULT_TAGS

    @property
    def next_tags(self) -> ActionTags:
        """The tags of the action that follows the current one."""
        return self.current.next.tags if self.current and self.current.next else DEFAULT_TAGS

    def add_action(self, action: Action, next: Action | None = None) -> None:
        """Append an action.

        Parameters
        ----------
        action : PipelineAction, PipelineActionType, method or str
            The action.
        next : PipelineAction, PipelineActionType, method or str, optional
            Closes the cycle: `action` is followed by the first action with this name.
        """
        node = create_node(action)
        if self._nodes and self._nodes[-1].next:
            raise ValueError(f"{node.name} can never run: {self._nodes[-1].name} has closed the cycle.")
        if next is not None:
            next_name = create_node(next).name
            targets = [target for target in (*self._nodes, node) if target.name == next_name]
            if not targets:
                raise ValueError(
                    f"{node.name} leads back to {next_name}, which is not in the list before it."
                )
            node.next = targets[0]
        if self._nodes:
            self._nodes[-1].next = node
        self._nodes.append(node)
        self.current = self._nodes[0]

    def advance_past(self, action: PipelineAction, row_count: int) -> None:
        """Record that an action has completed, and make its successor current.

        Parameters
        ----------
        action : PipelineAction
            The action that has completed.
        row_count : int
            The number of labelled rows so far.
        """
        self.current = action.next
        self.advanced_at_row = row_count

    def check(self, strategy: Any, each_batch: tuple[str, ...] = ()) -> None:
        """Raise a ValueError unless `strategy` can run this list indefinitely.

        Parameters
        ----------
        strategy : PipelineStrategy
            It must have a method for each action.
        each_batch : tuple of str
            The names of the actions that it runs after each batch.
        """
        class_name = type(strategy).__name__
        if not self._nodes:
            raise ValueError(f"{class_name} has no actions. Set its `pipeline_actions` to a PipelineActions.")
        cycle = self._get_cycle()
        if not cycle:
            raise ValueError(
                f"The actions of {class_name} do not form a cycle: nothing follows {self._nodes[-1].name}. "
                "Close the cycle with `back_to`."
            )
        if not any(node.waits for node in cycle):
            waiting_names = ", ".join(name for name, tags in BUILT_IN_TAGS.items() if tags.waits)
            raise ValueError(
                f"The cycle of {class_name} never waits for data, so it would never return. "
                f"Add one of {waiting_names}, or an action of your own with `waits=True`."
            )
        for name in [*each_batch, *(node.name for node in self._nodes)]:
            if not callable(getattr(strategy, name, None)):
                raise ValueError(f"{class_name} lists the action {name!r}, but has no method of that name.")

    def _get_cycle(self) -> list[PipelineAction]:
        """Return the actions that repeat, or an empty list if the cycle is not closed."""
        start = self._nodes[-1].next if self._nodes else None
        return self._nodes[self._nodes.index(start) :] if start else []


def create_node(action: Action) -> PipelineAction:
    """Return a new node for `action`, since one object may be listed twice or in several strategies."""
    if isinstance(action, PipelineAction):
        return PipelineAction(action.name, waits=action.waits)
    return PipelineAction(action)


def resolve_batch_actions(
    each_batch: Iterable[Action], cycle: PipelineActions, incremental_training: bool | None
) -> tuple[str, ...]:
    """Return the names of the actions to run after each batch.

    A row is learned only once. So if `incremental_training` is set, or the only partial fit in `cycle` is
    that of the whole pipeline, `partial_fit_pipeline` takes the position of `partial_fit_model`.
    """
    names = [create_node(action).name for action in each_batch]
    model_fit = PipelineAction(PipelineActionType.PARTIAL_FIT_MODEL).name
    pipeline_fit = PipelineAction(PipelineActionType.PARTIAL_FIT_PIPELINE).name
    cycle_trains_transformers = pipeline_fit in cycle and model_fit not in cycle
    if incremental_training or (cycle_trains_transformers and model_fit in names):
        names = [pipeline_fit if name == model_fit else name for name in names]
        names.append(pipeline_fit)
    return tuple(dict.fromkeys(names))


def collect_tags(*actions: Action) -> list[ActionTags]:
    """Return the tags of each of `actions`."""
    return [create_node(action).tags for action in actions]
