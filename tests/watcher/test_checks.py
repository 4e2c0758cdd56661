import hashlib
import os

import pytest

from tests.support.watching import Probe, beats, payloads, settle, start, stop, wait_row
from tests.support.world import is_running, queued, report, wait_for


@pytest.fixture
def home(world):
    made = world.home()
    os.environ["FM_HOME"] = str(made)
    return made


def register_script(home, name, body):
    """As firstmate's own registration does it."""
    script, trust = home / f"state/{name}.check.sh", home / f"state/{name}.check-trust"
    trust.write_text(f"fm-custom-check-v1\n{hashlib.sha256(body.encode()).hexdigest()}\n")
    trust.chmod(0o600)
    script.write_text(body)
    script.chmod(0o700)
    return script


def said(home):
    return [payload.split(": ", 2)[2] for payload in payloads(home, "check: ")]


def test_the_same_output_wakes_once_and_each_change_once(world, home):
    probe = Probe(world, home, text="OPEN\n")
    watcher = start(world, home)
    probe.wait_runs()
    stop(watcher)
    start(world, home)
    for text in ("OPEN \r\n\r\n", "MERGED", "OPEN", "", "OPEN"):
        probe.set(text)
        probe.wait_runs()
    assert said(home) == ["OPEN", "MERGED", "OPEN", "OPEN"]
    assert len({row[3] for row in queued(home)}) == 4


def test_a_new_check_runs_at_once(world, home):
    start(world, home, FM_POLL="1h", FM_CHECK_INTERVAL="1h")
    settle(home)
    Probe(world, home, text="green")
    assert wait_row(home, "green") == [f"check: {home}/state/ci.check.sh: green"]


def test_an_old_edge_triggered_script_keeps_working(world, home):
    register_script(home, "old", 'cat\nif [ -e flag ]; then rm flag; echo "it happened"; fi\n')
    start(world, home)
    for count in (1, 2):
        (home / "flag").touch()
        wait_row(home, "it happened", count)
        wait_for(lambda: (home / "state/.seen-check-old").read_text() == "\n", "a silent run")
    assert said(home) == ["it happened"] * 2


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda script: script.with_name("x.check-trust").unlink(), "no trust file"),
        (lambda script: script.write_text("touch ran # edited"), "has changed"),
        (lambda script: script.chmod(0o755), "mode 0755"),
        (lambda script: os.link(script, script.with_name("twin")), "is a link"),
        (lambda script: (script.unlink(), os.mkfifo(script)), "not a regular file"),
    ],
)
def test_an_unregistered_check_never_runs_and_is_reported_once(world, home, spoil, cause):
    spoil(register_script(home, "x", "touch ran"))
    probe = Probe(world, home)
    start(world, home)
    probe.wait_runs(4)
    (text,) = said(home)
    assert cause in text and cause in world.fm("check", "run", "x", code=1).stderr
    assert not (home / "ran").exists()


def test_a_hung_check_is_ended_reported_once_and_delays_nothing(world, home):
    hung = Probe(world, home, "hung", body='sleep 600 & echo $! >> "$0"; wait')
    start(world, home, FM_CHECK_TIMEOUT="0.5")
    hung.wait_runs(3)
    (text,) = said(home)
    assert text.startswith("timed out after 0.5s")
    assert not is_running(int(hung.state.read_text().split()[0]))


def test_neither_a_slow_check_nor_a_chatty_task_starves_the_rest(world, home):
    Probe(world, home, "a-slow", body="sleep 600")
    quick = Probe(world, home, "quick")
    world.spawn("sh", "-c", 'while :; do echo "working: more" >> "$0"; done', home / "state/chatty.status")
    watcher = start(world, home, FM_CHECK_TIMEOUT="1h")
    quick.wait_runs(2)
    quick.set("changed")
    report(home, "t", "done: x")
    assert wait_row(home, "changed") and wait_row(home, "done: x")
    beats(home, 2)
    stop(watcher)


def test_a_run_of_failures_is_reported_once_and_forgets_no_state(world, home):
    probe = Probe(world, home, text="OPEN", body='echo secret >&2; grep . "$0"')
    world.fm("check", "run", "ci")
    for _ in range(2):
        probe.set("")
        before = len(said(home))
        counts = [(world.fm("check", "run", "ci", code=1), len(said(home)) - before)[1] for _ in range(4)]
        assert counts == [0, 0, 1, 1]
        assert world.fm_json("check", "list")["checks"][0]["status"] == "failing"
        probe.set("OPEN")
        assert world.fm("check", "run", "ci").stdout == ""
    assert said(home)[1].startswith("failed 3 times in a row: it exited 1")
    assert "secret" not in str(queued(home))


def test_output_counts_whatever_the_exit_and_is_bounded_and_inert(world, home):
    Probe(world, home, body=r"printf '\033[2Jpending\n'; head -c 5000000 /dev/zero | tr '\0' x; exit 8")
    printed = world.fm("check", "run", "ci").stdout
    assert printed.startswith("?[2Jpending x") and printed.endswith("(cut at 65536 bytes; exited 8)\n")
    assert len(printed) < 2100 and world.fm("check", "run", "ci").stdout == ""


def test_a_swallowed_merged_is_raised_within_one_sweep_once(world, home):
    sidecar = home / "state/.babysit-pr7.seen"
    sidecar.write_text("MERGED|3 comments\n")
    (home / "state/.babysit-open.seen").write_text("OPEN|UNMERGED\n")
    watcher = start(world, home, FM_CHECK_INTERVAL="1h")  # so there is only the one sweep
    wait_row(home, "MERGED")
    stop(watcher)
    probe = Probe(world, home)
    start(world, home)
    probe.wait_runs()
    assert payloads(home) == [f"check: {sidecar}: MERGED, and no wake has said so (MERGED|3 comments)"]
    assert (home / "state/.escalated-.babysit-pr7.seen").exists()
    for text in ("OPEN", "CLOSED"):
        sidecar.write_text(text)
        probe.wait_runs()
    assert len(payloads(home)) == 2


@pytest.mark.parametrize(("output", "wakes"), [("PR merged", 1), ("not merged", 2)])
def test_the_catch_all_is_quiet_only_when_the_check_itself_said_it(world, home, output, wakes):
    body = 'echo MERGED > "$FM_HOME/state/.babysit-ci.seen"; sleep 0.2; cat "$0"; : > "$0"'
    probe = Probe(world, home, text=output, body=body)
    start(world, home, FM_CHECK_INTERVAL="0.05")
    probe.wait_runs(4)
    assert len(payloads(home)) == wakes


def test_add_list_run_remove(world, home):
    words = ["printf", "%s", "$(touch pwned) 'a'\nb --home"]
    assert world.fm("check", "add", "x", "--", *words, cwd=world.root).stdout == "Registered the check x.\n"
    assert "already" in world.fm("check", "add", "x", "--", *words, cwd=world.root).stdout
    assert "different check" in world.fm("check", "add", "x", "--", "true", code=1).stderr
    assert world.run("bash", home / "state/x.check.sh").stdout == "$(touch pwned) 'a' b --home\n"
    assert world.fm_json("check", "run", "x")["wakes"] == []
    (listed,) = world.fm_json("check", "list")["checks"]
    assert (listed["command"], listed["cwd"], listed["seen"]) == (words, str(world.root), words[2])
    world.fm("check", "remove", "x")
    assert not list((home / "state").glob("*check[-.]*")) and len(queued(home)) == 1
    assert not list(world.root.rglob("pwned"))


def test_removing_a_script_that_we_did_not_write_keeps_it(world, home):
    register_script(home, "mine", "echo precious")
    with open(world.fm_json("check", "remove", "mine")["kept"]) as kept:
        assert kept.read() == "echo precious"
    assert world.fm_json("check", "list")["checks"] == []


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (("add", "../x", "--", "true"), 2, "cannot name a check"),
        (("add", "x", "--", "gh pr view"), 1, "not a program"),
        (("run", "nope"), 1, "no check named nope"),
        (("remove", "../state/x"), 2, "cannot name a check"),
    ],
)
def test_bad_requests_are_refused(world, home, words, code, message):
    assert message in world.fm("check", *words, code=code).stderr


def test_a_stub_that_cannot_reach_us_says_so_once(world, home):
    Probe(world, home)
    world.configure("nonsense = 1\n")
    first, second = (world.run("bash", home / "state/ci.check.sh").stdout for _ in range(2))
    assert "could not run this check" in first and second == ""


def test_a_stub_reports_a_timeout_before_firstmate_would_kill_it(world, home):
    Probe(world, home, body="sleep 600")
    stub = world.run("bash", home / "state/ci.check.sh", env={"FM_CHECK_TIMEOUT": 1})
    assert stub.stdout.startswith("timed out after 0.5s")
