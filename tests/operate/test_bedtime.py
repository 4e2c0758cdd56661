"""`doctor`'s answer to "can I go to bed?"."""

import pytest

from fm_guardian.operate import bedtime
from fm_guardian.operate.doctor import CheckState, DoctorFinding
from fm_guardian.operate.suspending import SleepSettings, risks
from tests.support.alarms import configure, recorder
from tests.support.monitoring import ignoring_others, named_agent
from tests.support.world import wait_for


def said(check, earlier=()):
    rows = (each for each in bedtime.examine(earlier) if each.check == check)
    return " | ".join(f"{each.state}: {each.detail} {each.fix}".strip() for each in rows)


def test_unwatched_agents_dialogs_drafts_and_what_would_not_come_back_are_named(world):
    def configure_agents(lines):
        world.configure(f"[agents]\n{lines}\n{ignoring_others(world)}\n")

    asks, drafts = named_agent(world, "larch"), named_agent(world, "rowan")
    configure_agents("")
    assert said("watching") == "warn: not watched: larch, rowan Run `fm-guardian install --agents`."
    configure_agents('watch = "all"')
    assert "only be reported: larch, rowan" in said("restore")
    wait_for(lambda: said("panes") == "ok: no dialog or draft is in the way", "two idle agents")
    asks.play("permission")
    drafts.draft("half a thought")
    wait_for(lambda: "larch: asks for permission" in said("panes"), "the dialog")
    wait_for(lambda: "rowan: has an unsent draft" in said("panes"), "the draft")
    assert "Not yet. See panes" in said("bedtime")
    configure_agents('watch = "all"\nrestore = true')
    assert said("restore") == "ok: 2 agents would be brought back after a crash"
    drafts.program.unlink()
    assert "rowan could not be restored: its program" in said("restore")


def test_the_answer_is_yes_once_a_message_has_reached_the_phone_and_nothing_fails(world):
    configure(world, recorder(world)[0])
    assert "Not yet. See phone." in said("bedtime")
    world.fm("alarm", "test")
    assert said("phone").startswith("ok: a message last reached it")
    assert said("bedtime").startswith("ok: Can you go to bed? Yes")
    assert "Not yet. See linger." in said("bedtime", [DoctorFinding("linger", CheckState.FAIL, "off")])


def test_doctor_names_a_misspelt_key_in_a_record(world):
    home = world.home()
    (home / "state/typo.meta").write_text("windw=fleet:typo\n")
    (home / "state/fine.meta").write_text("window=fleet:fine\nworktree=/x\nmode=ship\n")
    world.configure(f'homes = ["{home}"]')
    checks = world.fm_json("doctor", code=None)["checks"]
    assert [each["detail"] for each in checks if each["check"] == "records"] == [
        "task typo has `windw=`, which is ignored"
    ]
    assert checks[-1]["check"] == "bedtime" and "records" in checks[-1]["fix"]


IDLE = {"IdleAction": "suspend", "IdleActionUSec": 1800_000_000}
GNOME = {"sleep-inactive-ac-type": "suspend", "sleep-inactive-ac-timeout": "900"}


@pytest.mark.parametrize(
    ("found", "details"),
    [
        (SleepSettings({"IdleAction": "ignore", "HandleLidSwitch": "suspend"}), []),
        (SleepSettings(IDLE), ["this machine is set to suspend after 30m idle"]),
        (SleepSettings(IDLE | {"BlockInhibited": "shutdown:sleep"}, gnome=GNOME), []),
        (SleepSettings({}, gnome=GNOME), ["GNOME is set to suspend after 15m idle"]),
        (SleepSettings({}, gnome=GNOME | {"sleep-inactive-ac-timeout": "0"}), []),
        (SleepSettings({"HandleLidSwitch": "suspend"}, has_lid=True), ["closing the lid is set to suspend"]),
    ],
)
def test_a_machine_that_would_sleep_is_named(found, details):
    assert [each.detail for each in risks(found)] == details
