import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("paper", ["divergence", "density"])
def test_example_writes_the_images_that_its_page_links(paper, tmp_path):
    runpy.run_path(str(ROOT / f"examples/{paper}_paper.py"))["main"](tmp_path)
    (page,) = (ROOT / "docs").glob(f"{paper}*.md")
    image_names = [path.name for path in tmp_path.glob("*.png")]
    assert image_names
    assert all(f"(images/{name})" in page.read_text(encoding="utf-8") for name in image_names)
