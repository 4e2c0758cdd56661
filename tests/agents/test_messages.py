"""What a failed turn's words mean, on a screen and in a transcript, and when a limit resets."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fm_guardian.agents.messages import MessageTime, failure, finished_turn, reset_time
from fm_guardian.agents.registry import program_of
from tests.agents.test_screens import judged, with_entries
from tests.support.screens import STOPS

RECORDS = Path(__file__).with_name("samples") / "records"
# From the programs of Claude Code 2.1.358 and Codex 0.177.3.
CLAUDE_SPENT = [
    "You've hit your monthly spend limit",
    "You've hit your monthly spend limit · /usage-credits to raise it",
    "You've hit your channel's monthly spend limit.",
    "You're out of usage credits · /usage-credits to buy more",
    "You're out of extra usage",
    "Your org is out of usage · add funds to continue",
    "Your organization is out of usage credits. Contact your admin to add more.",
]
CODEX_SPENT = [
    "Your workspace is out of credits. Add credits to continue.",
    "Your workspace is out of credits. Ask your workspace owner to refill in order to continue.",
    "You hit your spend cap set in your workspace. Increase your spend cap to continue.",
    "You've reached your workspace credit limit",
]


def in_transcript(harness, sample, old, new):
    rows = (RECORDS / f"{harness}-transcript-{sample}.jsonl").read_text().splitlines()
    assert any(old in row for row in rows)
    records = (json.loads(row.replace(old, new)) for row in reversed(rows))
    return program_of(harness).records.read_transcript(records, "UTC")


@pytest.mark.parametrize("text", CLAUDE_SPENT + CODEX_SPENT)
def test_money_that_has_run_out_needs_a_person(text):
    status = failure(text, MessageTime(0))
    assert (status.state, status.cause, status.retry_can_help) == ("error", "credit", False)


@pytest.mark.parametrize("text", CODEX_SPENT)
def test_codex_without_credit_on_its_screen_and_in_its_transcript(text):
    assert judged(with_entries(STOPS["codex-idle_41x24"], ("stop", text)), "codex")[:2] == ("error", "credit")
    usual = (
        "You’ve hit your usage limit. Upgrade to Pro (https://chatgpt.com/explore/pro), visit"
        " https://chatgpt.com/settings/usage to purchase more credits or try again at 9:53 AM."
    )
    assert in_transcript("codex", "limit_today", usual, text)[:2] == ("error", "credit")


@pytest.mark.parametrize("text", CLAUDE_SPENT)
def test_claude_without_credit_on_its_screen_and_in_its_transcript(text):
    usual = "You've hit your 5-hour limit · resets 9:36am (Europe/Berlin)"
    assert in_transcript("claude", "limit", usual, text)[:2] == ("error", "credit")
    screen = with_entries(STOPS["claude-idle_203x50"], ("stop", text))
    assert judged(screen, "claude")[:2] == ("error", "credit")


@pytest.mark.parametrize("text", ["You've hit your monthly spend limit", "You're out of extra usage"])
def test_a_spend_limit_that_names_the_plans_reset_is_waited_for(text):
    status = failure(f"{text} · your 5-hour limit resets 3am (UTC)", MessageTime(0))
    assert (status.state, status.until) == ("limited", 3 * 3600)


def utc(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC).timestamp()


# In Berlin, 02:00 to 03:00 comes twice on 25 October (from 00:00 UTC), and never on 29 March (01:00 UTC).
@pytest.mark.parametrize(
    ("written", "said", "until"),
    [
        ("10-25 00:50", "2:10am", "10-25 01:10"),
        ("10-25 00:50", "2am", "10-25 01:00"),
        ("10-25 00:10", "2:50am", "10-25 00:50"),
        ("10-25 01:10", "2:50am", "10-25 01:50"),
        ("10-25 01:50", "2:10am", "10-26 01:10"),
        ("10-25 01:10:30", "2:10am", "10-25 01:10"),
        ("10-25 00:50", "Oct 25, 2:10am", "10-25 01:10"),
        ("10-24 21:00", "2:30am", "10-25 00:30"),
        ("03-29 00:30", "3:30am", "03-29 01:30"),
        ("03-29 00:30", "2:45am", "03-29 01:45"),
        ("03-28 22:00", "2:45am", "03-29 01:45"),
        ("03-29 01:10", "2:45am", "03-30 00:45"),
        ("03-29 01:00:00", "1:59am", "03-29 00:59"),
    ],
)
def test_a_reset_is_the_next_such_time_when_the_clocks_change(written, said, until):
    assert reset_time(f"resets {said} (Europe/Berlin)", MessageTime(utc(written))) == utc(until)


@pytest.mark.parametrize(("written", "until"), [("00:50", "01:10"), ("00:05", "00:10"), ("03:00", "01:10")])
def test_an_agent_that_dates_other_days_means_the_next_of_that_days_two(written, until):
    shown = MessageTime(utc(f"10-25 {written}"), "Europe/Berlin")
    assert reset_time("try again at 2:10 AM.", shown, dates_other_days=True) == utc(f"10-25 {until}")


@pytest.mark.parametrize(
    ("message", "question"),
    [
        ("The tests pass.\n\nShall I push it?", "Shall I push it?"),
        ("**Which one do you want?**\r\n\r\n", "**Which one do you want?**"),
        ("Which database?\n1. Postgres\n2. SQLite", "Which database? 1. Postgres 2. SQLite"),
        ("I need to know:\n- Which port?\n- Which host?", "I need to know: - Which port? - Which host?"),
        ("Delete them? (yes or no)", "Delete them? (yes or no)"),
        ("Merge it? If so, say the word.", "Merge it? If so, say the word."),
        ("word " * 200 + "Drop it?", "…" + ("word " * 200 + "Drop it?")[-499:]),
        ("要继续吗？", "要继续吗？"),
        ("Why did it fail? The cache was stale.", ""),
        ("What changed?\n\nThe parser.\n- one\n- two", ""),
        ("```\nls -l a?\n```", ""),
        ("See /search?q=1", ""),
        ("", ""),
    ],
)
def test_a_turn_that_ends_with_a_question(message, question):
    status = finished_turn(message)
    assert (status.state, status.cause, status.quote) == ("idle", "question" if question else "", question)
    assert not status.in_turn
