"""Firstmate's relauncher and ours, on the later stand-in."""

import os
import random
import time

import pytest

from fm_guardian import fleet
from fm_guardian.firstmate import relauncher
from fm_guardian.guardian import relaunch, survey
from fm_guardian.home import locks
from fm_guardian.homes import open_home
from fm_guardian.settings import load
from tests.support.fleet import QUICK, await_passes, beat, configure, end, holder_pid, ledger, rows
from tests.support.world import COMMAND, is_running, queued, report, wait_for

ROUNDS = int(os.environ.get("FM_TEST_RACE_ROUNDS", "8"))
REVIVE = ". bin/fm-wake-lib.sh; sleep $0; revive docs"


class Crew:
    """A live main home with a dead secondmate that has work."""

    def __init__(self, world, tree, **record):
        self.world, self.main, self.mate = world, world.checkout(tree), world.checkout(tree, "docs")
        (self.mate / ".fm-secondmate-home").write_text("docs\n")
        (world.user / ".bash_profile").write_text(f"PATH={world.bin}:$PATH\n")
        fields = {"window": "firstmate:fm-docs", "harness": "claude", "home": self.mate} | record
        world.task(self.main, "docs", kind="secondmate", **fields)
        world.task(self.mate, "work", kind="ship")
        (self.mate / "state/.lock").write_text("999999\n")
        os.utime(self.mate / "state/.lock", (1, 1))
        beat(self.main)
        self.session = world.session(self.main)
        start = f"echo $$ >state/.lock; touch state/.last-watcher-beat; exec {world.agent_program()} 600"
        _, self.launches = ledger(world, "claude", start)
        configure(world, [self.main])
        self.ledger = self.main / "state/.secondmate-relaunch-docs"

    def hold(self, name):
        lock = locks.Lock(str(self.main / "state" / name))
        assert lock.take()

    def verdict(self, **env):
        return rows(self.world.fm("--list", env=env).stdout)["docs"]

    def agent(self):
        return int((self.mate / "state/.lock").read_text())


@pytest.fixture
def crew(world, later_firstmate):
    return Crew(world, later_firstmate)


def attempts(*ages):
    return "".join(f"{int(time.time()) - age}\tattempt\n{int(time.time()) - age}\tfailed\n" for age in ages)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (".secondmate-relaunch-docs", lambda: f"{int(time.time())}\tattempt\r\n\r\n", "lapsed await-start"),
        (".secondmate-relaunch-docs", lambda: attempts(900, 600, 400), "dead rearm+escalate"),
        (".secondmate-relaunch-docs", lambda: attempts(4000, 600, 400), "dead relaunch"),
        (".secondmate-relaunch-docs", lambda: attempts(900, 600, 400) + "5\trearmed\n", "dead relaunch"),
        (".secondmate-relaunch-docs", lambda: '{"v": 2}\n', "dead rearm+escalate"),
        (".secondmate-relaunch-bound-docs", lambda: "1\tdead\n", "dead rearm+escalate"),
        (".watcher-down", lambda: "v3 pending\n", "dead rearm+escalate"),
    ],
)
def test_its_ledger_and_its_limit_are_honoured(crew, name, text, expected):
    (crew.main / "state" / name).write_text(text())
    assert " ".join(crew.verdict()[:2]) == expected


@pytest.mark.parametrize(
    ("lock", "after_its_time"),
    [
        (".secondmate-liveness-docs.lock", "rearm+escalate"),
        (".control-docs.lock", "rearm+escalate"),
        (".watch.lock", "relaunch"),
    ],
)
def test_it_goes_first_but_not_for_ever(crew, lock, after_its_time):
    crew.hold(lock)
    crew.world.fm(env={"FM_GUARDIAN_ARM_LAUNCHER": "/bin/true"})
    assert crew.verdict()[:2] == ("lapsed", "await-start")
    assert crew.verdict(FM_GUARDIAN_GRACE="0.01", FM_GUARDIAN_CONFIRM_SECS=0)[1] == after_its_time
    assert "action=escalate" not in crew.world.log()


def test_a_relaunch_by_hand_yields_to_its_lock_and_is_not_counted(crew, manager):
    crew.hold(".secondmate-liveness-docs.lock")
    for _ in range(4):
        assert "firstmate holds its relaunch lock" in crew.world.fm("relaunch", "docs", code=1).stderr
    (crew.main / "state/.secondmate-liveness-docs.lock").unlink()
    assert (crew.launches(), crew.verdict()[1]) == ([], "relaunch")


def test_a_spawn_that_takes_the_mates_lock_is_called_without_it(crew, manager):
    spawn = crew.main / "bin/fm-spawn.sh"
    takes = 'try_lock "$state/.secondmate-liveness-$task.lock" || refuse "locked"\nshift 2\n'
    spawn.write_text(spawn.read_text().replace("shift 2\n", takes, 1))
    assert "its agent is running" in crew.world.fm("relaunch", "docs").stdout
    assert [line.split()[1] for line in crew.ledger.read_text().splitlines()] == ["attempt", "relaunched"]


def test_a_mate_on_another_backend_is_left_to_firstmate(world, later_firstmate):
    crew = Crew(world, later_firstmate, backend="rex")
    (docs,) = [home for home in world.fm_json("--list")["homes"] if home["id"] == "docs"]
    assert "relaunch" not in [step["step"] for step in docs["steps"]]
    assert "only firstmate can relaunch a secondmate on the backend 'rex'" in docs["alarms"][0]["cause"]
    crew.hold(".watch.lock")
    assert crew.verdict()[1] == "await-start"


@pytest.mark.timeout(120 + 10 * ROUNDS)
def test_raced_they_start_one_agent_and_raise_no_alarm(world, crew):
    dice, settings, winners = random.Random(5), load(), set()
    member = fleet.secondmate(open_home(crew.main), "docs")
    world.tmux("new-session", "-d", "-s", "firstmate")
    os.makedirs(settings.state_dir, exist_ok=True)
    for number in range(1, ROUNDS + 1):
        # Every other round gives one side a head start, so that both win some.
        theirs = world.spawn(
            "bash", "-c", REVIVE, f"{dice.uniform(0, 0.3 * (number % 2)):.3f}", cwd=crew.main
        )
        time.sleep(dice.uniform(0, 0.06 if number % 2 else 0.6))
        outcome, error = relaunch._attempt(settings, relaunch.Relaunch(member, attempt=0))
        assert outcome != "failed", error
        winners.add("ours" if outcome == "confirmed" and theirs.wait(60) == 0 else "theirs")
        assert theirs.wait(60) == 0
        assert not any(
            plan.alarms for plan in survey.survey(settings, None, survey.recall_or_blank(settings)[0])
        )
        wait_for(lambda: is_running(crew.agent()), "the agent")
        assert len(crew.launches()) == number
        assert relauncher.parse_ledger(crew.ledger.read_text()).attempts[1:] == ()
        agent = crew.agent()
        world.tmux("kill-window", "-t", "=firstmate:fm-docs")
        wait_for(lambda agent=agent: not is_running(agent), "its end")
        os.utime(crew.mate / "state/.lock", (1, 1))
        crew.ledger.unlink()
    assert winners == {"ours", "theirs"} or ROUNDS < 50


def test_the_keepers_watcher_starts_no_second_agent_for_a_mate_whose_pane_it_cannot_see(world, crew):
    end(crew.session)
    world.session(crew.mate)
    quick = {"FM_POLL": "1", "FM_SIGNAL_GRACE": "1", "FM_SECONDMATE_LIVENESS_SECS": "1"}
    report(crew.main, "docs", "done: shipped")
    keeper = world.spawn(COMMAND, "watch", "--home", crew.main, env=quick)
    wait_for(lambda: any(row[2] == "signal" for row in queued(crew.main)), "a scan, which follows relaunches")
    keeper.terminate()
    assert (keeper.wait(60), crew.ledger.exists(), crew.launches()) == (0, False, [])


def test_after_a_reboot_no_agent_ends_with_the_keeper_or_with_uninstall(world, manager, crew):
    crew.session.kill()
    crew.session.wait()
    beat(crew.main, 3600)
    configure(world, [crew.main], guardian=QUICK | {"grace": "90s"})
    (world.config.parent / "environment").write_text("FM_POLL=1\nFM_SECONDMATE_LIVENESS_SECS=1\n")
    world.fm("install")
    keeper = holder_pid(crew.main, ".fm-guardian-keeper.lock")
    wait_for(lambda: "action=relaunched" in world.log(), "the mate", 120)
    await_passes(world, 2)
    assert not (crew.main / "state/.secondmate-liveness-tick").exists()
    start = f"echo $$ >state/.lock; exec {world.agent_program()} 600"
    session = int(world.tmux("new-window", "-dPF", "#{pane_pid}", "-c", crew.main, "sh", "-c", start))
    wait_for(lambda: not is_running(keeper), "the keeper to leave")
    world.fm("uninstall")
    assert (is_running(session), is_running(crew.agent()), len(crew.launches())) == (True, True, 1)
