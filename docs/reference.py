"""Builds the API reference from the docstrings, as build/api/index.html."""

import warnings
from pathlib import Path

# The public interface is what these packages list in `__all__`.
PACKAGES = [
    f"sail_strategies{subpackage}"
    for subpackage in (
        *("", ".strategies", ".evaluation", ".reporting"),
        *(".drift", ".search", ".search.ray", ".distributed"),
    )
]

if __name__ == "__main__":
    import pdoc

    # From the checkout, the package is both a local directory and installed.
    warnings.filterwarnings("ignore", "'sail_strategies' may refer to", RuntimeWarning)
    pdoc.render.configure(docformat="numpy", show_source=False)
    pdoc.pdoc(*PACKAGES, output_directory=Path("build/api"))
