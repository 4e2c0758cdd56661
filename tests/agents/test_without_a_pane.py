"""The decisions for an agent whose screen we never see."""

import signal

import pytest

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.conversations import ConversationClues, prove
from fm_guardian.agents.ending import EndEvidence, Witnessed, judge_end
from fm_guardian.agents.judge import LiveEvidence, RecordEvidence, TerminalEvidence, judge
from fm_guardian.agents.modes import Mode, ModeEvidence, last_mode
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource
from fm_guardian.agents.transcripts import Conversation

NOW = 10_000
TURN = RecordEvidence(
    transcript=AgentStatus(AgentState.WORKING, source=EvidenceSource.TRANSCRIPT, since=NOW - 99)
)
REST = RecordEvidence(transcript=TURN.transcript._replace(state=AgentState.IDLE))


@pytest.mark.parametrize(
    ("records", "terminal", "state", "cause"),
    [
        (RecordEvidence(), TerminalEvidence(NOW - 15), "working", ""),
        (RecordEvidence(), TerminalEvidence(NOW - 17), "unknown", "silent"),
        (RecordEvidence(), TerminalEvidence(NOW - 3, explained_until=NOW), "unknown", ""),
        (RecordEvidence(), TerminalEvidence(0), "unknown", ""),
        (TURN, TerminalEvidence(NOW - 60), "working", ""),
        (TURN, TerminalEvidence(NOW - 60, hides_prompts=True), "stalled", "silent"),
        (TURN, TerminalEvidence(NOW - 3, hides_prompts=True), "working", ""),
        (REST, TerminalEvidence(NOW - 3, hides_prompts=True), "idle", ""),
    ],
)
def test_silence_decides_only_what_the_records_leave_open(records, terminal, state, cause):
    status = judge(LiveEvidence(NOW - 500, records=records, terminal=terminal), None, NOW, 3600)
    assert (status.state, status.cause) == (state, cause)


def test_output_that_goes_on_for_hours_is_no_stall():
    status = None
    for now in range(NOW, NOW + 9000, 15):
        status = judge(LiveEvidence(0, terminal=TerminalEvidence(now - 5)), status, now, 3600)
        assert status.state == "working"


@pytest.mark.parametrize(
    ("writes", "typed_at", "had_worked"),
    [
        (range(10), 0, False),
        (range(40), 0, True),
        (range(100, 101), 0, False),
        (range(100, 103), 100, True),
    ],
    ids=["its start", "a long turn", "a redraw", "a key"],
)
def test_silence_is_a_stop_only_after_output_that_may_have_been_a_turn(writes, typed_at, had_worked):
    status = None
    for now in range(1, 200, 3):
        output_at = max([0, *(each - each % 8 for each in writes if each <= now)])
        terminal = TerminalEvidence(NOW + output_at, NOW + (typed_at - typed_at % 8) * (now >= typed_at))
        status = judge(LiveEvidence(NOW, terminal=terminal), status, NOW + now, 3600)
    assert (status.is_silent, status.had_worked) == (True, had_worked)


OURS = Conversation("ours", "/ours", created=101, prompted_at=150)


@pytest.mark.parametrize(
    ("other", "typed_at", "rivals_typed_at", "proven"),
    [
        (Conversation("new", "/new", 300, prompted_at=305), 300, (), "new"),
        (Conversation("new", "/new", 153, prompted_at=155), 150, (), "new"),
        (Conversation("resumed", "/resumed", 5, prompted_at=305), 300, (90,), "resumed"),
        (Conversation("whose", "/whose", 300, prompted_at=305), 300, (302,), None),
        (Conversation("whose", "/whose", 300, prompted_at=305), 300, (330,), None),
        (Conversation("editors", "/editors", 300, prompted_at=305, is_foreign=True), 300, (), "ours"),
        (Conversation("stranger", "/stranger", 300, prompted_at=305), 150, (), "ours"),
        (Conversation("stranger", "/stranger", 300, prompted_at=305), 200, (), "ours"),
        (Conversation("earlier", "/earlier", 130, prompted_at=131), 900, (), "ours"),
        (Conversation("unexplained", "/unexplained", 300, prompted_at=305), 900, (), None),
    ],
)
def test_a_conversation_is_proven_by_the_key_before_its_prompt(other, typed_at, rivals_typed_at, proven):
    clues = ConversationClues(100, presumed=OURS, typed_at=typed_at, rivals_typed_at=rivals_typed_at)
    found = prove(clues, [OURS, other])
    assert (found and found.id) == proven


@pytest.mark.parametrize(
    ("closes_pane", "closed", "seen", "state"),
    [
        (False, False, Witnessed(-signal.SIGKILL), "crashed"),
        (False, True, Witnessed(-signal.SIGHUP, outlived_terminal=True), "quit"),
        (False, True, Witnessed(1, outlived_terminal=True), "quit"),
        (False, True, Witnessed(-signal.SIGKILL, shell_code=-signal.SIGHUP), "quit"),
        (False, True, Witnessed(), "quit"),
        (True, True, Witnessed(-signal.SIGKILL, outlived_terminal=False), "crashed"),
        (True, True, Witnessed(-signal.SIGKILL, outlived_terminal=True), "quit"),
        (False, True, Witnessed(0, multiplexer_code=-signal.SIGKILL), "crashed"),
        (False, True, Witnessed(0, multiplexer_code=-signal.SIGTERM), "quit"),
        (False, True, Witnessed(0, multiplexer_code=1), "quit"),
    ],
)
def test_a_closed_terminal_is_a_quit_unless_a_death_came_first(closes_pane, closed, seen, state):
    agent = Agent("boot:7:1", 7, "codex", terminal="/dev/pts/3", closes_pane=closes_pane)
    assert judge_end(agent, EndEvidence(pane_closed=closed, witnessed=seen), NOW).state == state


@pytest.mark.parametrize(("key_at", "is_told"), [(0, True), (NOW - 0.1, True), (NOW + 2, False)])
def test_a_key_that_nobody_could_read_leaves_the_mode_untold(key_at, is_told):
    rules = program_of("claude").resume.modes
    recorded = Mode(rules.order[-1], at=NOW)
    mode, doubt = last_mode(ModeEvidence(recorded, unread_key_at=key_at), rules)
    assert (mode.permissions, not doubt) == (rules.order[-1 if is_told else 0], is_told)


def test_a_mode_that_is_only_its_programs_default_is_untold():
    mode, doubt = last_mode(ModeEvidence(Mode("interactive")), program_of("copilot").resume.modes)
    assert (mode.permissions, bool(doubt)) == ("plan", True)
