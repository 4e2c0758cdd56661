import os

import pytest

from fm_guardian.errors import ConfigError
from fm_guardian.settings import load


def test_the_environment_beats_the_file_which_beats_the_default(world):
    world.configure('[guardian]\ngrace = "2h"\nconfirm = 90\n')
    assert (load().grace, load().confirm, load().wedge_after) == (7200, 90, 1800)
    os.environ["FM_GUARD_GRACE"] = "15m"
    assert load().grace == 900
    os.environ["FM_GUARDIAN_GRACE"] = " 45s "
    shown = world.fm_json("config", "show")["settings"]
    assert shown["guardian.grace"] == {"value": 45, "source": "FM_GUARDIAN_GRACE"}
    assert (shown["guardian.confirm"]["source"], shown["guardian.wedge_after"]["source"]) == (
        "file",
        "default",
    )


def test_a_file_as_people_save_it_reads_as_a_clean_one(world):
    world.configure("")
    world.config.write_bytes('\ufeff\r\nhomes = [" ~/é "] \r\n\r\n[guardian]\r\n grace = " 5 m"\r\n'.encode())
    assert (load().homes, load().grace) == ((f"{world.user}/é",), 300)


@pytest.mark.parametrize(
    ("text", "env", "named"),
    [
        ("", {"FM_GUARDIAN_DRY_RUN": "maybe"}, "FM_GUARDIAN_DRY_RUN must be true or false"),
        ("", {"FM_GUARDIAN_GRACE": "-5"}, "FM_GUARDIAN_GRACE must be a duration"),
        ("", {"FM_CAPTAIN_RE": "("}, "FM_CAPTAIN_RE must be a regular expression"),
        ("[guardian]\ngrace = -5", {"FM_GUARDIAN_GRACE": "5"}, "guardian.grace must be a duration"),
        ("[guardian]\ngrace = true", {}, "guardian.grace must be a duration"),
        ("[guardian]\nconfirm = nan", {}, "guardian.confirm must be a duration"),
        ("grace = 5", {}, "Did you mean guardian.grace?"),
        ("[guardain]\ngrace = 5", {}, "unknown key 'guardain.grace'"),
        ('homes = "~/x"', {}, "homes must be a list"),
        ("homes = [", {}, "config.toml"),
    ],
)
@pytest.mark.parametrize("command", [["--list"], ["config", "check"]])
def test_a_mistake_is_named_and_exits_78(world, text, env, named, command):
    world.configure(text)
    assert named in world.fm(*command, env=env, code=78).stderr


def test_utf_16_is_named_as_the_cause(world):
    world.configure("")
    world.config.write_bytes("homes = []".encode("utf-16"))
    assert "not UTF-8" in world.fm("config", "check", code=78).stderr


@pytest.mark.parametrize(
    ("text", "named"),
    [('homes = ["~/mian"]', "mian is not a home"), ('[guardian]\nrelaunch_cmd = "sh -c x"', "relaunch_cmd")],
)
def test_config_check_also_looks_at_homes_and_programs(world, text, named):
    world.configure(text)
    assert named in world.fm("config", "check", code=78).stderr


def test_no_secret_is_shown(world):
    world.configure(
        '[alarms]\nchannels = ["ntfys://h/SECRET", "command:x SECRET"]\nping_url = "https://h/SECRET"'
    )
    assert "SECRET" not in world.fm("config", "show").stdout + world.fm("config", "show", "--json").stdout
    world.configure('[alarms]\nchannels = "ntfys://h/SECRET"')
    assert "SECRET" not in world.fm("config", "show", code=78).stderr


@pytest.mark.parametrize("value", ["9" * 5000, "[" * 5000], ids=["digits", "nesting"])
def test_a_value_past_the_parsers_limits_is_a_config_error(world, value):
    world.configure(f"[guardian]\ninterval = {value}\n")
    with pytest.raises(ConfigError, match=r"config\.toml"):
        load()
