"""The plain-data representation of saved state, on which migrations operate."""

from dataclasses import dataclass, field
from typing import Any

from ..persistent import FORMAT_VERSION


@dataclass(eq=False)
class Pickled:
    """A library's or a user's object that has not been unpickled.

    Attributes
    ----------
    content : bytes
        The pickle.
    recipe : JSON value
        For an estimator, the class and parameters from which an unfitted copy can be built.
    """

    content: bytes
    recipe: Any = None


@dataclass(frozen=True)
class Tag:
    """A reference to a component's class, where the saved value is the class and not an instance."""

    name: str


@dataclass(eq=False)
class Plain:
    """A component that has not been instantiated.

    Attributes
    ----------
    versions : dict
        The saved version for each tag: first the component's own, then those of its base classes.
    state : dict
        The saved attributes, by name.
    subclass : Pickled or type, optional
        The user's class, if the component is an instance of a user's subclass.
    """

    versions: dict[str, int]
    state: dict[str, Any] = field(default_factory=dict)
    subclass: Any = None

    @property
    def tag(self) -> str:
        """The component's own tag; for a user's subclass, that of its nearest base class with a tag."""
        return next(iter(self.versions))

    def change_tag(self, tag: str) -> None:
        """Make the component load as the class that has `tag`."""
        self.versions = {tag: FORMAT_VERSION}

    def extract_component(self, tag: str, /, *names: str, **renamed: str) -> "Plain":
        """Move attributes out of `state` into a new component with `tag`, and return it.

        `names` keep their names, and each keyword is `new_name="old_name"`. An attribute that `state`
        lacks is skipped.
        """
        old_names = {name: name for name in names} | renamed
        moved_state = {new: self.state.pop(old) for new, old in old_names.items() if old in self.state}
        return create_component(tag, **moved_state)


def create_component(tag: str, /, **state: Any) -> Plain:
    """Return a new component with `tag`. `state` must be complete, since no constructor is called."""
    return Plain({tag: FORMAT_VERSION}, state)
