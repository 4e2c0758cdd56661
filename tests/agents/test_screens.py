"""An agent's state from its screen alone."""

import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fm_guardian.agents.messages import MessageTime, reset_time
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.screens import judge_screen
from fm_guardian.agents.submit import limit_menu_key
from fm_guardian.panes import gate
from fm_guardian.panes.model import Capture, Occupant, OccupantKind
from fm_guardian.settings import load
from tests.support.screens import SAMPLES, STOPS, classify
from tests.support.world import World

with World():
    DEFAULTS = load()
LABELLED = [each for each in STOPS.values() if each.agent_state]
RULE, PLAIN = "─" * 60, "\x1b[0m"


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


SHOWN = MessageTime(moment("2026-12-26 08:30"), "Europe/Berlin")


def over(samples):
    return pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.name)


def judged(data, harness, cursor=None, title=""):
    data = data if isinstance(data, bytes) else data.encode()
    return judge_screen(Capture(data, cursor, title=title), program_of(harness), SHOWN, DEFAULTS)


@over(LABELLED)
def test_every_screen_reads_as_labelled(sample):
    for data in (sample.data, b"\xef\xbb\xbf" + sample.data.replace(b"\n", b" \r\n")):
        for cursor, title in ((sample.cursor, sample.title), (sample.cursor, ""), (None, "")):
            assert judged(data, sample.harness, cursor, title).state in sample.agent_state, (cursor, title)
    reading = classify(sample.data, sample.cursor, sample.harness)
    assert reading.verdict == sample.composer
    assert sample.composer == "unknown" or reading.busy == sample.busy


CAUSES = {
    "401": "login",
    "429": "rate-limit",
    "5..": "overloaded",
    "context": "context",
    "credit$": "credit",
    "stream_cut": "network",
    "permission": "permission",
    "question": "question",
    "add_dir|hooks_review|trust": "startup",
}


@pytest.mark.parametrize(("pattern", "cause"), CAUSES.items())
def test_the_cause_is_the_one_that_was_provoked(pattern, cause):
    samples = [
        each
        for each in (*LABELLED, *SAMPLES.values())
        if re.search(f"-(error|dialog)_({pattern})", each.name)
    ]
    statuses = {each.name: judged(each.data, each.harness, each.cursor) for each in samples}
    assert {status.cause for status in statuses.values() if status.state in ("error", "asking")} == {cause}


@over([each for each in SAMPLES.values() if each.composer != "unknown"])
def test_a_composer_sample_is_working_if_busy_and_else_idle(sample):
    exceptions = {"pi-rate_limited_gave_up": "error", "codex-idle_starting": "unknown"}
    expected = exceptions.get(sample.name, "working" if sample.busy else "idle")
    assert judged(sample.data, sample.harness, sample.cursor).state == expected


@over([each for each in SAMPLES.values() if each.foreground == "none"] + [STOPS["codex-resume_already_open"]])
def test_an_unfamiliar_screen_is_never_idle(sample):
    for cursor in (sample.cursor, None):
        assert judged(sample.data, sample.harness or "", cursor).state in ("unknown", "working")


@pytest.mark.parametrize(
    ("name", "until", "waits", "menu"),
    [
        ("claude-limit_auto_continue_armed", "2026-12-26 08:36", True, False),
        ("claude-limit_armed_draft", "2026-12-26 11:00", True, False),
        ("claude-limit_auto_continue_cancelled", "2026-12-26 11:00", False, False),
        ("claude-resumed_after_kill_at_limit", "2026-12-26 09:38", False, False),
        ("claude-limit_menu_inline", "2026-12-26 10:44", False, True),
        ("claude-limit_weekly_menu", "2026-12-29 08:38", False, True),
        ("codex-limit_today", "2026-12-26 08:53", False, False),
        ("codex-limit_other_day", "2026-12-29 08:53", False, False),
        ("gemini-limit_menu_reset_time", "2026-12-26 11:38", False, True),
        ("gemini-limit_stopped", "2026-12-26 10:59:59", False, False),
    ],
)
def test_a_limit_has_its_reset_time_and_says_who_waits(name, until, waits, menu):
    status = judged(STOPS[name].data, STOPS[name].harness, STOPS[name].cursor)
    assert (status.until, status.waits_itself, status.menu_open) == (moment(until), waits, menu)


@pytest.mark.parametrize(
    ("text", "zone", "until"),
    [
        ("resets 12am (Asia/Tokyo)", "", "2026-12-26 15:00"),
        ("resets 3:05am (America/Argentina/ Buenos_Aires)", "", "2026-12-27 06:05"),
        ("resets 8:30am (UTC)", "Asia/Tokyo", "2026-12-26 08:30"),
        ("resets Jan 2, 9am (UTC)", "", "2027-01-02 09:00"),
        ("resets Jul 2, 2027 at 9am (Europe/Berlin)", "", "2027-07-02 07:00"),
        ("try again at Jan 1st, 2027 12:05 PM.", "America/New_York", "2027-01-01 17:05"),
        ("try again at 11:00 PM.", ":Asia/Kolkata", "2026-12-26 17:30"),
        ("try again at 21:00.", "JST-9", "2026-12-26 12:00"),
        ("Access resets at 4:00 PM GMT+5:30.", "", "2026-12-26 10:30"),
        ("try again in 2 days 3 hours 5 minutes.", "", "2026-12-28 11:35"),
        ("resets 9am (Mars/Olympus)", "", None),
        ("resets Feb 30, 9am (UTC)", "", None),
        ("resets 25:61", "UTC", None),
        ("try again later", "", None),
    ],
)
def test_a_reset_time_is_read_in_the_agents_zone(text, zone, until):
    assert reset_time(text, SHOWN._replace(zone=zone)) == (until and moment(until))


def claude(*rows):
    return "\n".join([PLAIN, *rows, "", RULE, "❯", RULE, "  ? for shortcuts", ""])


def test_a_stop_that_wraps_in_a_narrow_pane_is_read_whole():
    rows = (
        "❯ go",
        "  ⎿  You've hit your weekly",
        "     limit · resets Dec",
        "     29, 9:38am",
        "     (Europe/Berlin)",
    )
    assert judged(claude(*rows), "claude").until == moment("2026-12-29 08:38")
    assert judged(claude(*rows, "", "❯ /model", "  ⎿  Kept model"), "claude").state == "limited"


def test_a_429_that_denies_being_a_usage_limit_is_an_error():
    rows = ("❯ go", "", "∷ API Error: Server is temporarily limiting requests (not your", "  usage limit)")
    assert judged(claude(*rows), "claude")[:2] == ("error", "rate-limit")


def test_a_title_settles_a_screen_that_cannot_be_read():
    titles = ("⠋ work | ship", "[ . ] Action Required | work | ship", "work | ship")
    assert [judged("too small", "codex", title=each).state for each in titles] == [
        "working",
        "asking",
        "unknown",
    ]


def test_a_spinner_and_its_clock_are_no_progress_but_new_text_is():
    screens = [
        ("● One", "✻ Pondering… (3s)"),
        ("● One", "✢ Musing… (1m 4s)"),
        ("● One two", "✻ Pondering… (3s)"),
    ]
    first, later, moved = (judged(claude(*rows), "claude").progress for rows in screens)
    assert first == later != moved


STOP_TEXTS = sorted(
    {status.quote for each in LABELLED if (status := judged(each.data, each.harness, each.cursor)).quote}
    | {
        "Do you want to proceed?\n❯ 1. Yes\n  2. No\n\nenter to confirm · esc to cancel",
        "Would you like to run the following command?\n› 1. Yes, proceed (y)\n  2. No (esc)",
        "What do you want to do?\n❯ 1. Stop and wait for limit to reset\n  2. Upgrade your plan",
        "⚠ Usage limit reached · limit resets 12pm\n  Continuing automatically at 12pm · esc to cancel",
        "∷ API Error: 529 Overloaded.",
        "■ You’ve hit your usage limit.",
        "✕ [API Error: 401]",
        "• Reconnecting to server… (3s)",
    }
)
RED, BAND, DULL = "\x1b[38;5;211m", "\x1b[48;5;236m", "\x1b[38;5;232m"
# For each agent: an idle screen, and how it draws a prompt, a reply, a tool's output and its own stop.
# Each is the start of the first row, and of the later ones.
DRAWN = {
    "claude-idle_203x50": {
        "prompt": (f"{BAND}❯ ", f"{BAND}  "),
        "reply": ("● ", "  "),
        "tool": ("● Bash(cat log)\n  ⎿  ", "     "),
        "red tool": (f"● Bash(cat log)\n  ⎿  {RED}", "     "),
        "folded tool": ("  Ran 1 shell command\n  ⎿  ", "     "),
        "stop": (f"❯ go\n  ⎿  {RED}", "     "),
    },
    "codex-idle_41x24": {
        "prompt": ("› ", "  "),
        "reply": ("• ", "  "),
        "tool": ("• Ran cat log\n  └ ", "    "),
        "stop": (f"{RED}■ ", ""),
    },
    "gemini-idle_203x50": {
        "prompt": (" > ", "   "),
        "reply": ("✦ ", "  "),
        "tool": ("╭──────╮\n│ ", "│ "),
        "stop": (f"{RED}✕ ", "  "),
    },
    "pi-idle_203x50": {
        "prompt": (f"{BAND} ", f"{BAND} "),
        "reply": (" ", " "),
        "tool": (f"{BAND}{RED} ", f"{BAND} "),
        "stop": (f" {RED}Error: ", " "),
    },
    "opencode-draft_203x50": {
        "prompt": ("  \x1b[38;5;75m┃  ", "  ┃  "),
        "reply": ("     ", "     "),
        "tool": (f"  {DULL}┃  ", "  ┃  "),
        "stop": ("  \x1b[38;5;168m┃  ", "  ┃  "),
    },
}


def with_entries(sample, *entries):
    """The sample with these as the newest entries of its history."""
    rows = sample.data.decode().split("\n")
    top = classify(sample.data, sample.cursor, sample.harness).place.start
    if sample.harness != "opencode":
        top = max(at for at in range(top) if "────────" in rows[at])
    added = []
    for kind, text in entries:
        first, later = DRAWN[sample.name][kind]
        added += ["", *(PLAIN + first + text.replace("\n", f"\n{later}") + PLAIN).split("\n")]
    return "\n".join([*rows[:top], *added, "", *rows[top:]])


@over([STOPS[name] for name in DRAWN])
@settings(max_examples=120)
@given(text=st.sampled_from(STOP_TEXTS), data=st.data(), answered=st.booleans())
def test_a_stop_in_the_history_or_in_a_tools_output_is_not_the_state(sample, text, data, answered):
    kind = data.draw(st.sampled_from(sorted(DRAWN[sample.name])))
    later = [("prompt", "go on"), ("reply", "Done.")] if answered or kind == "stop" else []
    state = judged(with_entries(sample, (kind, text), *later), sample.harness).state
    # A hint of keys just above a composer could belong to a menu.
    doubtful = not later and text.endswith("enter to confirm · esc to cancel")
    assert state == "idle" or (doubtful and state == "unknown")


@over([STOPS[name] for name in DRAWN])
def test_the_same_words_as_the_newest_stop_are_the_state(sample):
    screen = with_entries(sample, ("stop", "You've hit your usage limit."))
    assert judged(screen, sample.harness).state == "limited"


@pytest.mark.parametrize(
    ("written", "text", "until"),
    [
        ("2026-12-26 11:30", "resets 2am (Pacific/Auckland)", "2026-12-26 13:00"),
        ("2026-12-26 10:30", "resets 2am (Pacific/Auckland)", "2026-12-26 13:00"),
        ("2026-10-24 21:00", "resets 5am (Europe/Berlin)", "2026-10-25 04:00"),
        ("2026-03-28 22:00", "resets 5am (Europe/Berlin)", "2026-03-29 03:00"),
    ],
)
def test_a_reset_time_holds_at_utc_plus_13_and_over_a_change_of_the_clocks(written, text, until):
    assert reset_time(text, MessageTime(moment(written))) == moment(until)


@over(list(STOPS.values()))
def test_only_a_known_limit_menu_has_a_key_and_that_chooses_nothing_paid(sample):
    capture, found = Capture(sample.data, sample.cursor), Occupant(OccupantKind.AGENT)
    seen = gate.decide(found, capture, program_of(sample.harness).profile, "", DEFAULTS)
    keys = {
        "claude-limit_menu": "esc",
        "claude-limit_menu_inline": "esc",
        "claude-limit_weekly_menu": "esc",
        "gemini-limit_menu_reset_time": "2",
        "gemini-error_credit_menu": "2",  # the same menu, with no time
    }
    assert limit_menu_key(seen._replace(harness=sample.harness), DEFAULTS) == keys.get(sample.name)
