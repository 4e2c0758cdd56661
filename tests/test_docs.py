import re
import shlex
import sys

import pytest

from tests.support.world import PROJECT

PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]


def test_the_settings_page_is_the_generated_one(world):
    generated = world.run(sys.executable, PROJECT / "scripts/settings_page.py").stdout
    assert (PROJECT / "docs/settings.md").read_text() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
        ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_of_the_config_are_valid(world, page):
    from fm_guardian.settings import load

    for example in re.findall(r"(?s)```toml\n(.*?)```", page.read_text()):
        world.configure("")
        defaults = load()
        world.configure(example)
        assert load() != defaults


def test_every_command_in_the_docs_exists_with_its_options(world):
    blocks = (block for page in PAGES for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text()))
    lines = {line for block in blocks for line in re.findall(r"(?m)^ *(fm-guardian .*)", block)}
    assert len(lines) > 20
    for line in lines:
        _, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        assert "Usage:" in world.fm(*words, "--help").stdout, line


def test_the_alarm_reference_names_every_kind_of_incident():
    from fm_guardian.alarms import kinds

    page = (PROJECT / "docs/alarm-reference.md").read_text()
    names = [row.name + ("-" if row.is_family else "`") for row in kinds.TABLE if row.name != kinds.TEST]
    assert [name for name in names if f"`{name}" not in page] == []
