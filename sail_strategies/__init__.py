"""AutoML for drifting data streams."""

from typing import TYPE_CHECKING

from ._lazy import lazy_exports

if TYPE_CHECKING:
    from .auto_pipeline import SAILAutoPipeline
    from .checks import check_strategy
    from .data.scenarios import drifting_stream
    from .evaluation import compare, iter_prequential, prequential
    from .events import Callback, Event
    from .io import read_batches
    from .metrics import MASE, WAPE, AveragePrecision, Pinball
    from .reporting import write_report
    from .storage.archive import ModelFileError

__all__ = [
    "MASE",
    "WAPE",
    "AveragePrecision",
    "Callback",
    "Event",
    "ModelFileError",
    "Pinball",
    "SAILAutoPipeline",
    "check_strategy",
    "compare",
    "drifting_stream",
    "iter_prequential",
    "prequential",
    "read_batches",
    "write_report",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "AveragePrecision": ".metrics",
        "Callback": ".events",
        "Event": ".events",
        "MASE": ".metrics",
        "WAPE": ".metrics",
        "ModelFileError": ".storage.archive",
        "Pinball": ".metrics",
        "SAILAutoPipeline": ".auto_pipeline",
        "check_strategy": ".checks",
        "compare": ".evaluation",
        "drifting_stream": ".data.scenarios",
        "iter_prequential": ".evaluation",
        "prequential": ".evaluation",
        "read_batches": ".io",
        "write_report": ".reporting",
    },
)
