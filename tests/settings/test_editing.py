"""Commands that change the config keep the rest of it as it was written."""

import sys
import tomllib

import pytest

from fm_guardian.host import config_file
from fm_guardian.settings import load
from tests.support.alarms import configure

WRITTEN = """\
# My fleet, née flotte

[alarms]  # loud ones
channels = [
    # at my desk
    'desktop',  # the default
    "command:true",
]
retry_after = "45s"   # it's slow

# Agents come last.
[agents]
restore = false  # not yet
"""
SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_add_and_remove_change_one_line_and_leave_no_copy(world, form):
    world.configure("")
    world.config.write_bytes(SAVED_AS[form](WRITTEN))
    world.fm("alarm", "add", "herdr")
    added = WRITTEN.replace('true",\n', 'true",\n    "herdr",\n')
    assert world.config.read_bytes() == SAVED_AS[form](added)
    world.fm("alarm", "remove", "2")
    assert world.config.read_bytes() == SAVED_AS[form](added.replace('    "command:true",\n', ""))
    assert list(world.config.parent.glob("*.bak")) == []
    assert world.config.stat().st_mode & 0o777 == 0o600


def test_a_value_is_changed_in_its_place(world):
    world.configure(WRITTEN)
    assert config_file.put("agents.restore", True) and not config_file.put("agents.restore", True)
    assert world.config.read_text() == WRITTEN.replace("= false", "= true")


@pytest.mark.parametrize(
    "text",
    [
        WRITTEN,
        "# only a comment, with no end of line",
        '# a\n[agents] # b\nwatch = "homes" # c',
        '# a\nalarms.retry_after = "45s" # b\nagents.watch = "homes"\nalarms.quote = true\n[guardian] # c\n',
        '# a\nagents.restore = false # b\n\n[alarms]\nchannels = ["desktop"] # c\n',
        'agents = { watch = "homes" } # a\nalarms = { channels = ["desktop"] } # b\n',
        '"alarms.channels" = ["desktop"] # a\n',
        'homes = "" # a\n[alarms]\nchannels = "" # b\n',
        'homes = [ # a\n  "/old" # b\n  # c\n]\n[alarms]\nchannels = [\n\t"desktop"  # d\n]  \n\n\n',
    ],
)
def test_every_layout_takes_what_install_and_add_write(world, text):
    def comments(lines):
        return [line.partition("#")[2] for line in lines.splitlines() if "#" in line]

    world.configure(text)
    before, odd = load(), "command:printf '\x1b\\ \"é\"'\nx"
    config_file.add("homes", ["/new"])
    config_file.put("agents.watch", "all")
    config_file.put("agents.restore", True)
    config_file.add("alarms.channels", [odd])
    changes = {"homes": (*before.homes, "/new"), "channels": (*before.channels, odd)}
    assert load() == before._replace(watch="all", restore=True, **changes)
    config_file.remove("alarms.channels", odd)
    assert load().channels == before.channels
    assert comments(world.config.read_text()) == comments(text)


def test_removing_a_channel_keeps_the_comments_around_it(world):
    world.configure('[alarms]\nchannels = [\n  # a\n  "desktop",\n  # b\n  "herdr", # c\n  # d\n]\n')
    config_file.remove("alarms.channels", "desktop")
    assert world.config.read_text() == '[alarms]\nchannels = [\n  # a\n  # b\n  "herdr", # c\n  # d\n]\n'


def test_a_first_config_is_written_whole(world):
    config_file.add("alarms.channels", ["desktop"])
    assert tomllib.loads(world.config.read_text()) == {"alarms": {"channels": ["desktop"]}}


def test_only_an_edit_imports_tomlkit(world):
    configure(world, "desktop")

    def imports(*words):
        return world.run(sys.executable, "-X", "importtime", "-m", "fm_guardian", *words, code=None).stderr

    assert "tomlkit" not in imports() + imports("status") + imports("alarm", "add", "desktop")
    assert "tomlkit" in imports("alarm", "add", "herdr")
