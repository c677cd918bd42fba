"""Callbacks for progress and monitoring, figures, and the HTML report."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from .event_file import EventFile
    from .figures import (
        confusion_figure,
        cost_figure,
        residuals_figure,
        score_figure,
        shift_figure,
        weights_figure,
    )
    from .forecast_report import step_error_figure, write_forecast_report
    from .insight_figures import calibration_figure, coverage_figure, estimate_figure, importance_figure
    from .opentelemetry import OpenTelemetry
    from .report import write_report
    from .series_figures import predictions_figure
    from .tensorboard import TensorBoard
    from .terminal import Progress

__all__ = [
    "EventFile",
    "OpenTelemetry",
    "Progress",
    "TensorBoard",
    "calibration_figure",
    "confusion_figure",
    "cost_figure",
    "coverage_figure",
    "estimate_figure",
    "importance_figure",
    "predictions_figure",
    "residuals_figure",
    "score_figure",
    "shift_figure",
    "step_error_figure",
    "weights_figure",
    "write_forecast_report",
    "write_report",
]

__getattr__ = lazy_exports(
    __name__,
    {
        **{name: ".figures" for name in __all__ if name.endswith("_figure")},
        **{
            f"{name}_figure": ".insight_figures"
            for name in ("calibration", "coverage", "estimate", "importance")
        },
        "predictions_figure": ".series_figures",
        "step_error_figure": ".forecast_report",
        "write_forecast_report": ".forecast_report",
        "write_report": ".report",
        "Progress": ".terminal",
        "EventFile": ".event_file",
        "OpenTelemetry": ".opentelemetry",
        "TensorBoard": ".tensorboard",
    },
)
