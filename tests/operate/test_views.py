"""`status`, `report`, `pause` and how every command fails."""

import os
import signal
import subprocess

import pytest

from fm_guardian import __version__
from fm_guardian.cli import doctor_screen
from fm_guardian.operate.doctor import CheckState, DoctorFinding
from fm_guardian.operate.report import Segment, cells, segments
from fm_guardian.store.timeline import Stretch
from tests.support.fleet import Seams, add_mate, configure, dead_home, healthy_home, rows
from tests.support.world import COMMAND, report, wait_for

HOSTILE = "[bold]x\x1b]0;owned\x07 :smile:"


def on_a_terminal(world, command, **env):
    """The styled screen of a real 80-column terminal."""
    words = [f"-e{name}={value}" for name, value in env.items()]
    pane = world.tmux("new-session", "-dP", "-x80", "-y100", *words, f"{command}; echo END; sleep 600")
    return wait_for(lambda: (s := world.tmux("capture-pane", "-peJ", "-t", pane)) and "END" in s and s)


def test_status_says_what_is_wrong_and_what_to_do(world):
    main, _ = healthy_home(world)
    mate = add_mate(world, main, dead_home(world, "docs"))
    report(mate, "work", "needs-decision: which?")
    configure(world, [main])
    Seams(world, relaunch="exit 3")
    world.fm()
    found = world.fm_json("status", code=1)
    assert [(home["class"], home["needs_person"]) for home in found["homes"]] == [
        ("healthy", False),
        ("dead", True),
    ]
    assert (found["alarms"]["state"], found["homes"][0]["session"]["harness"]) == ("reached", "claude")
    screen = " ".join(world.fm("status", code=1).stdout.split())
    for part in ("1 of 2 homes needs you", "relaunch_cmd exited 3", "work (needs-decision)", "relaunch docs"):
        assert part in screen


@pytest.mark.parametrize("command", ["status", "report", "--list"])
def test_a_terminal_gets_colour_80_columns_and_nothing_from_a_home_as_markup(world, command):
    configure(world, [dead_home(world, HOSTILE), dead_home(world, "long-" * 30)])
    Seams(world)
    world.fm()
    assert "31m" in on_a_terminal(world, f"fm-guardian {command}")
    plain = on_a_terminal(world, f"fm-guardian {command}", NO_COLOR=1)
    assert "31m" not in plain and "[bold]x?]0;" in plain
    assert "owned" not in world.tmux("list-panes", "-a", "-F#{pane_title}")
    piped = world.fm(command, code=None).stdout
    assert "\x1b" not in piped
    assert command == "--list" or max(map(len, piped.splitlines())) <= 80


def test_doctor_keeps_paths_and_commands_whole_at_80_columns(world, capsys):
    os.environ["COLUMNS"] = "80"
    path, longer = "/home/op" + "/my-fleet" * 7, "/home/op" + "/my-fleet" * 9
    fix = "Install dbus-user-session, then run `systemctl --user daemon-reload`."
    doctor_screen.draw(
        [
            DoctorFinding("config", CheckState.OK, path),
            DoctorFinding("last-resort", CheckState.FAIL, "[bold]\x1b is wrong", fix),
            DoctorFinding("store", CheckState.WARN, "set aside", f"Run `rm {longer}`."),
        ]
    )
    assert capsys.readouterr().out.splitlines() == [
        "ok    config",
        path.rjust(80),
        "fail  last-resort  [bold]? is wrong",
        "                   Install dbus-user-session, then run",
        "                   `systemctl --user daemon-reload`.",
        "warn  store        set aside",
        "                   Run",
        f"`rm {longer}`.",
    ]


def test_a_pause_covers_one_home_and_ends_on_resume_or_by_itself(world):
    main = dead_home(world)
    add_mate(world, main, dead_home(world, "docs"))
    configure(world, [main])
    seams = Seams(world)
    world.fm("pause", main, "--for", "2h", "--reason", "upgrading")
    assert [row[:2] for row in rows(world.fm().stdout).values()] == [("dead", "none"), ("dead", "relaunch")]
    assert (seams.arms(), seams.alarms()) == ([], [])
    assert "more: upgrading" in world.fm("status", code=None).stdout
    assert world.fm_json("resume", "main")["was_paused"]
    assert not world.fm_json("resume", "main")["was_paused"]
    world.fm("pause", "main", "--for", "0.1s")
    wait_for(lambda: rows(world.fm().stdout)["main"][1] == "rearm+escalate")


def test_report_tells_an_incident_from_cause_to_recovery(world):
    home = dead_home(world)
    configure(world, [home])
    Seams(world)
    world.fm()
    world.session(home)
    world.fm()
    found = world.fm_json("report", "--since", "2h")
    (incident,) = found["incidents"]
    assert "session is gone" in incident["cause"] and incident["closed"] and incident["duration"] >= 3600
    assert [deed["action"] for deed in incident["done"]] == ["rearm"]
    assert ("alarm", "sent") in [(one["message"], one["state"]) for one in incident["told"]]
    assert [one["state"] for one in found["homes"][0]["timeline"]] == ["unknown", "dead", "healthy"]
    assert "arrived" in world.fm("report").stdout


def test_time_without_passes_is_unknown_and_a_short_death_still_shows():
    stretches = [
        Stretch("h", "healthy", -50, 300),
        Stretch("h", "dead", 300, 301),
        Stretch("h", "healthy", 600, 800),
    ]
    found = segments(stretches, 0, 1000, gap=95)
    assert found[2:] == [
        Segment("unknown", 301, 600),
        Segment("healthy", 600, 800),
        Segment("unknown", 800, 1000),
    ]
    assert "".join(cell[0] for cell in cells(found, 0, 1000, 10)) == "hhhduuhhuu"
    assert segments(stretches, 0, 830, gap=95)[-1] == Segment("healthy", 600, 830)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ([], 2, "no home to guard"),
        (["status"], 2, "no home to guard"),
        (["--home", ""], 2, "--home is empty"),
        (["--dry-run", "uninstall"], 2, "belong to a pass"),
        (["pause", "/nowhere"], 1, "does not exist"),
        (["pause", "x", "--for", "soon"], 2, "--for must be a duration"),
        (["report", "--since", "0"], 2, "above zero"),
        (["relaunch", "x", "--home", "/nowhere"], 1, "does not exist"),
        (["watch", "--home", "/nowhere"], 1, "does not exist"),
    ],
)
def test_a_mistake_gets_a_cause_and_a_hint(world, arguments, code, cause):
    said, hint = world.fm(*arguments, code=code).stderr.splitlines()
    assert cause in said and hint.strip()


@pytest.mark.parametrize("command", ["--list", "status", "report", "doctor", "config show", "--help"])
def test_a_closed_pipe_is_no_traceback(world, command):
    configure(world, [world.home()])
    reader, writer = os.pipe()
    os.close(reader)
    process = world.spawn(COMMAND, *command.split(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert process.communicate(timeout=60)[1] == b""


@pytest.mark.parametrize("arguments", [[], ["--json"]])
def test_ctrl_c_is_one_line(world, arguments):
    started = world.root / "started"
    launcher = world.script("slow", f"touch {started}; sleep 600")
    env = {"FM_HOME": str(dead_home(world)), "FM_GUARDIAN_ARM_LAUNCHER": str(launcher)}
    process = world.spawn("env", "--default-signal", COMMAND, *arguments, env=env, stderr=subprocess.PIPE)
    wait_for(started.exists)
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60)[1], process.returncode) == (b"fm-guardian: interrupted\n", 130)


def test_version_and_completion(world):
    assert world.fm("--version").stdout == f"fm-guardian {__version__}\n"
    asking = {"_FM_GUARDIAN_COMPLETE": "complete_bash", "COMP_WORDS": "fm-guardian re", "COMP_CWORD": 1}
    assert sorted(world.fm(env=asking).stdout.split()) == ["relaunch", "report", "resume"]


def test_a_channel_in_one_homes_own_file_does_not_cover_the_fleet(world):
    home = world.home()
    (home / "config").mkdir()
    (home / "config/wedge-alarm").write_text("command:true\n")
    configure(world, [home])
    assert not world.fm_json("status", code=None)["alarms"]["reaches_absent_person"]
