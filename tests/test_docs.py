"""The docs name every setting and option, and their links lead somewhere."""

import re

import pytest
from django.core.management import get_commands, load_command_class

from tests.support.processes import ROOT
from xchain.cli import USAGE

PAGES = {path: path.read_text() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
ALL = "\n".join(text for path, text in PAGES.items() if path.name != "CHANGELOG.md")


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall("(?m)^#+ (.*)", PAGES[page])
    }


def test_links_lead_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists() and (not anchor or anchor in anchors(path)), (page.name, target, anchor)
    assert {
        page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in PAGES[ROOT / "README.md"]
    } == set()


def test_every_variable_that_is_read_is_documented():
    source = "".join(path.read_text() for path in ROOT.glob("settings/*.py"))
    read = set(re.findall(r'\w\("([A-Z0-9]+_[A-Z0-9_]+)"[,)]', source)) - {"XCHAIN_DEMO_HOME"}
    assert len(read) > 70
    assert read - set(re.findall(r"`(\w+)", ALL)) == set()


@pytest.mark.parametrize("name", sorted(set(re.findall(r"(?m)^  ([a-z]+) ", USAGE)) - {"createsuperuser"}))
def test_every_option_is_documented(name):
    usage = load_command_class(get_commands()[name], name).create_parser("xchain", name).format_usage()
    assert {option for option in re.findall(r"--[a-z-]+", usage) if option not in ALL} == set()
