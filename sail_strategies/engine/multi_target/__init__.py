"""Several targets: one model for each, behind the interface of a single one."""

from .engine import MultiTargetEngine, create_engine, list_engines
from .states import TargetStates

__all__ = ["MultiTargetEngine", "TargetStates", "create_engine", "list_engines"]
