"""Each channel's verdict, a home's own file, and the commands."""

import json
import os
import stat
import time

import pytest

from fm_guardian.alarms import channels, dispatch
from fm_guardian.alarms.message import Message, Tone
from fm_guardian.errors import ConfigError
from fm_guardian.settings import load
from tests.support.alarms import configure, dead, deliveries, reach, record, recorder
from tests.support.world import COMMAND, is_running, wait_for

HOSTILE = "$(touch pwned) `touch pwned` '; touch pwned; ' <b>&amp;</b> <!channel> @everyone %s"


def outcome(text, body="trouble"):
    return channels.parse(text, "channel 1").deliver(load(), Message(Tone.FAILURE, "title", body, ""))


def shown(reason):
    result = {"reason": reason, "shown": reason == "shown", "type": "notification_show"}
    return f"echo '{json.dumps({'id': 'cli:notification:show', 'result': result})}'"


def refused(code):
    return f"echo '{json.dumps({'error': {'code': code, 'message': 'm'}, 'id': 'cli'})}' >&2; exit 1"


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (shown("shown"), ""),
        *(
            (shown(r), f"not shown ({r})")
            for r in ("disabled", "rate_limited", "no_foreground_client", "busy")
        ),
        (shown("\x1b[2J$(x)" + "y" * 99), f"not shown (2Jx{'y' * 57})"),
        ("echo 'an update is available'; " + shown("disabled"), "not shown (disabled)"),
        ("""printf '{\\n "result": {"shown" : false}\\n}'""", "not shown (no reason given)"),
        ("""echo '{"result":{"type":"ok"}}'""", ""),
        ("echo done", ""),
        ("echo 'no server' >&2; exit 1", "exited 1"),
        *(
            (refused(code), f"exited 1 ({code})")
            for code in ("invalid_params", "server_not_running", "protocol_mismatch", "server_unavailable")
        ),
    ],
)
def test_herdr_is_judged_by_its_reply(world, reply, error):
    world.script("herdr", f'printf "%s\\n" "$@" > {world.root}/argv; {reply}')
    assert outcome("herdr").error == error
    argv = ["notification", "show", "title", "--body", "trouble", "--sound", "request"]
    assert (world.root / "argv").read_text().splitlines() == argv


def test_reached_nobody_is_shown_until_a_channel_works(world):
    world.script("herdr", shown("disabled"))
    configure(world, "herdr")
    dispatch.raise_alarm(load(), dead())
    assert "alarm to herdr: not shown (disabled)" in world.log()
    assert "REACHED NOBODY" in world.fm("alarm", "list").stdout
    assert "herdr: FAILED: not shown (disabled)" in world.fm("alarm", "test", code=1).stdout
    world.script("herdr", shown("shown"))
    assert world.fm("alarm", "test").stdout == "herdr: sent\n"
    listed = world.fm_json("alarm", "list")
    assert listed["reach"]["state"] == "reached"
    assert [incident["kind"] for incident in listed["incidents"]] == ["guardian-dead"]


def test_a_hanging_command_is_ended_with_its_whole_group(world):
    configure(world, timeout="2s")
    hang = f"command:trap '' TERM; sleep 600 & echo $! > {world.root}/pid; wait"
    assert outcome(hang).error == "timed out"
    wait_for(lambda: not is_running(int((world.root / "pid").read_text())))


def test_a_hanging_channel_holds_up_no_other(world, phone):
    pager, got = recorder(world)
    phone.hang()
    configure(world, phone.url, pager, timeout="4m")
    record(dead("/homes/first"))
    sender = world.spawn(COMMAND, "alarm", "send")
    wait_for(lambda: got() and phone.requests)
    record(dead("/homes/second"))
    wait_for(lambda: len(got()) == 2)
    assert sender.poll() is None
    phone.up()
    sender.wait(60)


def test_apprise_is_judged_by_the_servers_answer(world, phone):
    assert outcome(phone.url, HOSTILE).error == ""
    assert phone.messages[0][:3] == (phone.topic, "title", HOSTILE)
    phone.status = 403
    assert outcome(phone.url).error == "HTTP 403"
    phone.down()
    assert outcome(phone.url).error == "connection refused"
    phone.up()
    phone.hang()
    configure(world, timeout="0.5s")
    assert outcome(phone.url).error == "timed out"


def test_text_stays_text_for_services_that_read_markup(world, phone):
    assert outcome(f"json://127.0.0.1:{phone.port}/hook?format=html", HOSTILE).error == ""
    assert "&lt;b&gt;" in phone.requests[-1].body and "<b>" not in phone.requests[-1].body
    assert outcome(f"mmost://127.0.0.1:{phone.port}/3ccdd113474722377935511fc85d3dd4", HOSTILE).error == ""
    text = json.loads(phone.requests[-1].body)["text"]
    assert "everyone" in text and "@everyone" not in text and "<!channel>" not in text


def test_a_command_gets_the_text_as_an_argument_and_on_stdin(world, monkeypatch):
    monkeypatch.chdir(world.root)
    assert outcome("""command:printf '%s\\n' "$0" "$1" > got; cat >> got""", HOSTILE).error == ""
    assert (world.root / "got").read_text() == f"fm-wedge-alarm\n{HOSTILE}\n{HOSTILE}\n"
    assert not (world.root / "pwned").exists()


def test_channels_that_are_not_here_say_so(world):
    assert outcome("osascript") == ("not on this system", False, "")
    assert outcome("herdr").error == "could not be started (No such file or directory)"
    assert "bus cannot be reached" in outcome("desktop").error


def home_with(world, content):
    home = world.home()
    (home / "config").mkdir()
    (home / "config/wedge-alarm").write_bytes(content)
    return home


@pytest.mark.parametrize(
    ("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("\n\n  ", " \t\n\n"), ("", "\r")]
)
def test_a_bad_line_in_a_homes_file_is_reported_and_the_rest_fire(world, start, end):
    (shared, got_shared), (own, got_own) = recorder(world, "shared"), recorder(world, "own")
    configure(world, shared)
    home = home_with(world, (start + end.join([own, "# a note", "hunter2", "osascript", shared])).encode())
    dispatch.raise_alarm(load(), dead(home))
    dispatch.raise_alarm(load(), dead("/homes/other"))
    assert (len(got_own()), len(got_shared())) == (1, 2)
    assert [d.error for d in deliveries() if d.state == "failed"] == [
        "is not a channel",
        "not on this system",
    ]
    assert "(no scheme): is not a channel" in world.log() and "hunter2" not in world.log()


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("herdr\n".encode("utf-16"), "UTF-16"),
        (b"x" * 100_000, "larger than"),
        (b"herdr\n" * 99, "more than 32"),
    ],
    ids=["utf-16", "huge", "many"],
)
def test_a_homes_file_that_cannot_be_used_names_the_cause(world, content, problem):
    found = channels.route(load(), str(home_with(world, content))).channels
    assert any(problem in channel.problem() for channel in found)
    assert any(not channel.problem() for channel in found)


def test_a_test_through_a_homes_file_says_what_that_file_does_not_cover(world):
    pager, _ = recorder(world)
    home = home_with(world, f"{pager}\n".encode())
    assert "for a secondmate" in world.fm("alarm", "test", "--home", home).stderr
    configure(world, pager)
    assert world.fm("alarm", "test", "--home", home).stderr == ""


def test_off_silences_that_home_alone_and_says_so(world):
    pager, got = recorder(world)
    configure(world, pager)
    home = home_with(world, f"{pager}\noff\n".encode())
    record(dead(home), dead("/homes/other"))
    world.fm("alarm", "send")
    assert len(got()) == 1 and str(home) not in got()[0]
    assert not channels.reaches_absent_person(load(), str(home))
    assert f"`off` in {home}/config/wedge-alarm" in world.fm("alarm", "list").stdout
    assert "`off` in" in world.fm("alarm", "test", "--home", home, code=1).stderr


def test_firstmates_variables_replace_the_file_and_the_notifiers(world):
    pager, got = recorder(world)
    home = home_with(world, f"herdr\nosascript\n{pager}\n".encode())
    seam = world.script("seam", f'echo "$1" >> {world.root}/kinds')
    world.fm("alarm", "test", "--home", home, env={"FM_WEDGE_ALARM_EXEC": seam})
    assert sorted((world.root / "kinds").read_text().split()) == ["command", "herdr", "osascript"]
    world.fm("alarm", "test", "--home", home, env={"FM_WEDGE_ALARM_EXEC": "discard"}, code=1)
    assert got() == []
    result = world.fm_json("alarm", "test", "--home", home, env={"FM_WEDGE_ALARM_CHANNEL": pager})
    assert [d["channel"] for d in result["deliveries"]] == ["FM_WEDGE_ALARM_CHANNEL (command)"]
    assert len(got()) == 1


def test_with_no_channel_it_says_that_nobody_is_reached(world):
    assert channels.labels(load()) == ["desktop"]
    assert "no channel reaches you" in world.fm("alarm", "list").stdout
    assert not (world.user / ".local").exists()
    assert "reached nobody" in world.fm("alarm", "test", code=1).stderr
    assert reach().state == "nobody"
    configure(world, "desktop", "herdr", "syslog://")
    assert not channels.reaches_absent_person(load())
    configure(world, "ntfy://127.0.0.1/topic")
    assert channels.reaches_absent_person(load())


def test_add_writes_the_config_once_and_test_proves_it(world, phone):
    assert world.fm_json("alarm", "add", "-", input=f"\ufeff{phone.url}\r\n")["added"]
    assert "already" in world.fm("alarm", "add", phone.url).stdout
    assert load().channels == (phone.url,)
    assert {stat.S_IMODE(path.stat().st_mode) for path in world.config.parent.iterdir()} == {0o600}
    assert world.fm("alarm", "test").stdout == "channel 1 (ntfy): sent\n"
    assert [message.title for message in phone.messages] == [
        f"fm-guardian on {os.uname().nodename}: test alarm"
    ]
    assert world.fm("alarm", "send").stdout == "Nothing is due.\n"
    assert reach().at <= time.time()


@pytest.mark.parametrize(
    ("text", "scheme"),
    [
        ("tgram://hunter2", "tgram"),
        ("nosuch://hunter2@host", "nosuch"),
        ("https://127.0.0.1/hunter2", "https"),
        ("ntfy://host/hunter2 json://other", "ntfy"),
        ("123:hunter2", "no scheme"),
        ("command:  ", "command"),
        ("", "no scheme"),
        ("json://host/" + "hunter2" * 2000, "json"),
    ],
    ids=lambda value: value[:12],
)
def test_a_malformed_channel_is_refused_by_position_and_scheme(world, text, scheme):
    configure(world, "desktop")
    done = world.fm("alarm", "add", text, code=2)
    assert f"channel 2 ({scheme})" in done.stderr and "hunter2" not in done.stderr
    assert load().channels == ("desktop",)
    configure(world, "desktop", text)
    with pytest.raises(ConfigError, match=rf"channel 2 \({scheme}\)") as raised:
        channels.check(load())
    assert "hunter2" not in f"{raised.value}{raised.value.hint}"


def test_add_does_not_echo_a_command_that_lost_its_quotes(world):
    for words in (["command:curl", "hunter2"], ["command:curl", "--user=hunter2", "-d", "x"]):
        assert "hunter2" not in world.fm("alarm", "add", *words, code=2).stderr


@pytest.mark.parametrize(
    "url", ["hc.example/hunter2", "file:///hunter2", "http://h:x/hunter2", "http://h/a hunter2"]
)
def test_a_malformed_ping_url_is_refused(world, url):
    configure(world, ping_url=url)
    with pytest.raises(ConfigError, match="ping_url") as raised:
        channels.check(load())
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "label", "key"),
    [
        ("auto", "desktop", "782aa523b1019833"),
        ("herdr", "herdr", "4f83e94db9bd38b6"),
        ("osascript", "osascript", "3cb54acf5d588b28"),
        ("off", "off", "941700040b1123dc"),
        ("command: true", "channel 1 (command)", "64066b93b431fa67"),
        ("command://x", "channel 1 (command)", "2da4253c828dd495"),
        ("COMMAND://x", "channel 1 (command)", "f3fc6b7f789059ac"),
        ("NTFY://host/topic", "channel 1 (ntfy)", "75467fd516892d74"),
        ("ntfy://a b", "channel 1 (ntfy)", "f1d2db612641cf4a"),
        ("junk", "channel 1 (no scheme)", "3bf66d7e47e0bb70"),
        ("", "channel 1 (no scheme)", "a8a02787faa19139"),
    ],
)
def test_a_channel_keeps_the_label_and_key_that_the_first_release_stored(text, label, key):
    channel = channels.parse(text, "channel 1")
    assert (channel.label, channel.key) == (label, key)


def test_escalate_cmd_keeps_the_label_and_key_that_the_first_release_stored(world):
    (channel,) = channels.route(load()._replace(escalate_cmd="/bin/tell")).channels
    assert (channel.label, channel.key) == ("escalate_cmd", "ef642ea6a16a59fe")
