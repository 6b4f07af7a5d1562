"""Each relative link of the manual leads to a file, and each anchor to a heading."""

import re

import needs
from manual.pages import pages_of


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """The ids that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_resolve():
    broken = [
        f"{page.name}: {link}"
        for page in [*pages_of(needs.ROOT), needs.ROOT / "CHANGELOG.md"]
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
        if not resolves(page, link)
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme, *pages = pages_of(needs.ROOT)
    assert [page.name for page in pages if f"(docs/{page.name}" not in prose(readme)] == []
