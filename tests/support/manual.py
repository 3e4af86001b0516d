"""The manual's pages, as Markdown reads them."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def spans(page):
    """Links, images, code and text within the lines."""
    return [child for block in blocks(page) for child in block.children or ()]


def fences(page, *languages):
    return [block.content for block in blocks(page) if block.type == "fence" and block.info in languages]
