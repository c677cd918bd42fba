"""The pages of the manual, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RAY_PAGE = ROOT / "docs/ray.md"
PARTITIONING_PAGE = ROOT / "docs/partitioning.md"


def get_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
