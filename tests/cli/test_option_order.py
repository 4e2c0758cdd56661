"""Options that come before the command."""

import json

import pytest


@pytest.mark.parametrize(
    "command", ["check list --json", "wake list --json", "away status --json", "wake ack --through 0 --json"]
)
def test_home_works_before_a_command_as_after_it(world, command):
    home, env = world.home(), {"FM_HOME": world.home("other")}
    after = world.fm(*command.split(), "--home", home, env=env).stdout
    assert json.loads(after)["home"] == str(home)
    assert world.fm("--home", home, *command.split(), env=env).stdout == after
    assert world.fm("--debug", f"--home={home}", *command.split(), env=env).stdout == after


def test_a_leading_home_stays_out_of_a_checks_own_command(world):
    home = world.home()
    world.fm("--home", home, "check", "add", "ci", "--", "echo", "--home", "green")
    assert world.fm_json("--home", home, "check", "list")["checks"][0]["command"] == [
        "echo",
        "--home",
        "green",
    ]
    assert "--home green" in world.fm("--home", home, "check", "run", "ci").stdout


def test_a_leading_home_narrows_status_and_a_later_one_wins(world):
    first, second = world.home("first"), world.home("second")
    for words, shown in ((["status"], first), (["status", "--home", second], second)):
        homes = world.fm_json("--home", first, *words, code=None)["homes"]
        assert [each["home"] for each in homes] == [str(shown)]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--list"], "belong to a pass"),
        (["--dry-run"], "belong to a pass"),
        (["--json"], "belong to a pass"),
        (["--home", "main", "--dry-run"], "belong to a pass"),
        (["--dry-run", "--home", "main"], "belong to a pass"),
        (["--home", ""], "--home is empty"),
        (["--home="], "--home is empty"),
    ],
)
def test_an_option_that_the_command_would_ignore_is_refused(world, words, complaint):
    home = world.home()
    done = world.fm(*words, "check", "add", "ci", "--", "true", env={"FM_HOME": home}, cwd=world.root, code=2)
    assert complaint in done.stderr
    assert list((home / "state").iterdir()) == []


def test_a_command_without_a_home_option_refuses_a_leading_one(world):
    assert "No such option" in world.fm("--home", world.home(), "report", code=2).stderr


def test_alarm_add_says_that_it_takes_no_home(world):
    assert "takes no --home" in world.fm("--home", world.home(), "alarm", "add", "desktop", code=2).stderr
