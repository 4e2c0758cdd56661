"""The mode that an agent had last: reading it, choosing it, and never giving a wider one."""

import json
import shlex
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fm_guardian.agents import modes, resume
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.launch import Launch, LaunchSecrets
from fm_guardian.agents.messages import MessageTime
from fm_guardian.agents.modes import Mode, ModeEvidence
from fm_guardian.agents.registry import PROGRAMS
from fm_guardian.agents.screens import mode_left_on, read_screen
from fm_guardian.agents.states import AgentState, AgentStatus
from fm_guardian.monitor import reopening
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes.model import Capture
from fm_guardian.settings import load
from tests.support.screens import STOPS
from tests.support.stand_in_turns import SANDBOXES

START = 1_800_000_000
CLAUDE = PROGRAMS["claude"].resume.modes


def stamp(at):
    return datetime.fromtimestamp(START + at, UTC).isoformat()


def prompt(at, mode):
    message = {"content": "go"}
    return {
        "type": "user",
        "sessionId": "c",
        "timestamp": stamp(at),
        "permissionMode": mode,
        "message": message,
    }


def command_output(at, text):
    message = {"content": f"<local-command-stdout>{text}</local-command-stdout>"}
    return {"type": "user", "sessionId": "c", "timestamp": stamp(at), "message": message}


def request(at, model):
    params = {"model": model}
    return {
        "type": "api-request",
        "querySource": "repl_main_thread",
        "timestamp": stamp(at),
        "params": params,
    }


def codex_settings(at, sandbox, approval="on-request", **more):
    applied = {"model": "big", "approval_policy": approval, **SANDBOXES[sandbox], **more}
    payload = {"type": "thread_settings_applied", "thread_settings": applied}
    return {"type": "event_msg", "timestamp": stamp(at), "payload": payload}


def reopen(folder, harness, launch, records, *, tail="", unattended=False, **seen):
    """What a restore would run, given its launch, its transcript and what its screen showed."""
    path = folder / "transcript.jsonl"
    header = [{"type": "session_meta"}] if harness == "codex" else []
    path.write_text("".join(json.dumps(each) + "\n" for each in [*header, *records]) + tail)
    words = resume.words_of(resume.kept(resume.parse(shlex.split(launch), PROGRAMS[harness].resume.syntax)))
    known = Launch(flags=tuple(word.masked for word in words), cwd=str(folder), hashes={})
    places = {"cwd": str(folder), "config_dir": str(folder), "transcript": str(path)}
    agent = Agent("b:1:1", 1, harness, START, conversation="c", **places, **seen)
    ended = WatchedAgent(agent, AgentStatus(AgentState.CRASHED, ended=True), unattended=unattended)
    return reopening.prepare(
        ended, known, LaunchSecrets(tuple(word.text for word in words if word.private), {})
    )


def flags_of(found):
    return shlex.join(word.text for word in resume.words_of(found.options))


@pytest.mark.parametrize(
    ("name", "permissions", "model"),
    [
        ("claude-busy_203x50", "auto", ""),
        ("claude-dialog_permission_bash", "", ""),
        ("gemini-idle_203x50", "manual", "gemini-2.5-flash"),
        ("gemini-dialog_permission_shell", "", ""),
        ("opencode-busy_203x50", "build", "Mock Model Mock"),
        ("codex-busy_203x50", "", ""),
    ],
)
def test_a_real_screen_gives_its_mode(world, name, permissions, model):
    sample = STOPS[name]
    capture = Capture(sample.data, sample.cursor, title=sample.title)
    _, mode = read_screen(capture, PROGRAMS[sample.harness], MessageTime(time.time()), load())
    assert (mode.permissions, mode.model) == (permissions, model)


@pytest.mark.parametrize(
    ("harness", "permissions"), [("claude", "accept edits"), ("gemini", "manual"), ("opencode", "build")]
)
def test_a_killed_agent_leaves_its_mode_on_the_screen(harness, permissions):
    assert (
        mode_left_on(STOPS[f"{harness}-killed_mid_turn"].data, PROGRAMS[harness]).permissions == permissions
    )


def test_words_in_the_history_or_a_draft_are_no_mode():
    rows = ["● Look:", "  ⏵⏵ bypass permissions on", "─" * 40, "❯ and", "  ⏵⏵ auto mode on", "─" * 40, ""]
    assert CLAUDE.on_screen(rows, range(3, 5)) == Mode()


BYPASS = "--dangerously-skip-permissions"


@pytest.mark.parametrize(
    ("launch", "records", "seen", "flags"),
    [
        (BYPASS, [prompt(1, "bypassPermissions"), prompt(2, "plan")], {}, "--permission-mode plan"),
        (f"--allow-{BYPASS[2:]}", [prompt(1, "plan")], {}, "--permission-mode plan"),
        (
            BYPASS,
            [prompt(1, "bypassPermissions")],
            {"mode": Mode("manual", at=START + 2)},
            "--permission-mode default",
        ),
        ("", [prompt(3, "bypassPermissions")], {"mode": Mode("plan", at=START + 2)}, BYPASS),
        ("", [prompt(1, "auto")], {"mode_left": Mode("plan")}, "--permission-mode plan"),
        ("", [prompt(1, "plan")], {"mode_left": Mode("auto")}, "--permission-mode plan"),
        (
            BYPASS,
            [
                prompt(1, "auto"),
                {"type": "attachment", "timestamp": stamp(2), "attachment": {"type": "plan_mode"}},
            ],
            {},
            "--permission-mode plan",
        ),
        (
            "",
            [prompt(-5, "bypassPermissions")],
            {"mode": Mode("manual", at=START - 9)},
            "--permission-mode default",
        ),
        (
            "--model sonnet --effort high",
            [
                prompt(1, "auto"),
                request(1, "claude-sonnet-5-6"),
                command_output(2, "Set model to `Haiku 5.5` now"),
                command_output(3, "Set effort level to low (saved)"),
            ],
            {},
            "--permission-mode auto --model haiku --effort low",
        ),
        (
            "--model haiku",
            [prompt(1, "plan"), request(1, "claude-sonnet-5-6")],
            {},
            "--model haiku --permission-mode plan",
        ),
        (
            "--model 'opus[1m]'",
            [prompt(1, "auto"), request(1, "claude-opus-5-6")],
            {},
            "--model 'opus[1m]' --permission-mode auto",
        ),
        (
            "--model opus",
            [prompt(1, "auto"), request(1, "claude-haiku-5-5")],
            {},
            "--permission-mode auto --model claude-haiku-5-5",
        ),
        (
            "--allowedTools Bash --add-dir /srv --disallowedTools Edit",
            [
                prompt(1, "auto"),
                command_output(2, "Deleted allow rule \x1b[1mBash\x1b[22m\nRemoved directory /srv"),
            ],
            {},
            "--disallowedTools Edit --permission-mode auto",
        ),
    ],
)
def test_claude_gets_what_was_chosen_last(tmp_path, launch, records, seen, flags):
    found = reopen(tmp_path, "claude", launch, records, **seen)
    assert (flags_of(found), found.doubt) == (flags, "")


def turn_context(sandbox, **more):
    payload = {"approval_policy": "untrusted", "sandbox_policy": {"type": sandbox}, "model": "old", **more}
    return {"type": "turn_context", "timestamp": stamp(1), "payload": payload}


@pytest.mark.parametrize(
    ("launch", "record", "flags"),
    [
        ("--yolo -m small", codex_settings(1, "read-only"), "-s read-only -a on-request"),
        ("--add-dir /srv --search", codex_settings(1, "read-only"), "--search -s read-only -a on-request"),
        ("-c sandbox_mode=danger-full-access", codex_settings(1, "preset"), "-a on-request --no-daemon"),
        (
            "--add-dir /srv",
            codex_settings(1, "workspace-write", "never"),
            "--add-dir /srv -s workspace-write -a never",
        ),
        (
            "--yolo",
            codex_settings(1, "workspace-write", approvals_reviewer="auto_review"),
            "--approve-for-me",
        ),
        (
            "-C sub -p work",
            codex_settings(1, "preset", cwd="/srv/sub"),
            "-p work -a on-request -m big -C /srv/sub",
        ),
        ("--yolo", turn_context("read-only"), "-s read-only -a untrusted -m old"),
    ],
)
def test_codex_gets_what_was_chosen_last(tmp_path, launch, record, flags):
    found = reopen(
        tmp_path,
        "codex",
        launch,
        [codex_settings(0, "danger-full-access", "never")] * ("thread" in str(record)) + [record],
    )
    assert (flags_of(found), found.doubt) == (flags, "")


@pytest.mark.parametrize(
    ("harness", "launch", "shown", "flags"),
    [
        (
            "gemini",
            "--yolo -m flash",
            Mode("plan", "gemini-2.5-pro"),
            "-m gemini-2.5-pro --approval-mode plan",
        ),
        ("gemini", "--yolo false -s", Mode("manual"), "-s --approval-mode default"),
        ("opencode", "--auto", Mode("plan"), "--agent plan"),
        ("opencode", "--auto false", Mode("build"), "--agent build"),
        ("opencode", "--agent plan", Mode("review auto"), "--agent review --auto"),
    ],
)
def test_the_others_get_what_their_screen_showed(tmp_path, harness, launch, shown, flags):
    assert flags_of(reopen(tmp_path, harness, launch, [], mode=shown)) == flags


def test_opencode_attaches_again(tmp_path):
    found = reopen(tmp_path, "opencode", "attach http://box:4096 --session c", [], mode=Mode("build"))
    assert found.shown == "attach http://box:4096 --session c"


@pytest.mark.parametrize(
    ("harness", "records", "more", "why"),
    [
        ("claude", [], {}, "neither its records nor its screen"),
        ("claude", [prompt(1, "turbo")], {}, 'the mode "turbo"'),
        ("claude", [prompt(1, "auto")], {"mode": Mode("turbo", at=START + 2)}, 'the mode "turbo"'),
        ("claude", [prompt(1, "auto")], {"tail": '{"type": "user", "permis'}, "damaged or half written"),
        ("claude", [{"format": 9}], {"mode": Mode("auto")}, "no record that we know"),
        ("codex", [codex_settings(1, "preset", "sometimes")], {}, "sometimes"),
        (
            "codex",
            [codex_settings(1, "preset", permission_profile=["new"])],
            {},
            "not in a form that we know",
        ),
        ("gemini", [], {"mode": Mode("YOLO"), "unattended": True}, "the monitor was not running"),
        ("claude", [prompt(1, "auto")], {"mode": Mode("auto"), "ended_unseen": True}, "was not running"),
        ("codex", [turn_context("read-only", collaboration_mode={"mode": "plan"})], {}, "an older Codex"),
        ("gemini", [], {"mode": Mode("hidden")}, "hidden"),
        ("opencode", [], {"mode": Mode("review"), "mode_left": Mode("build")}, "showed another at its end"),
    ],
)
def test_what_cannot_be_told_is_the_narrowest(tmp_path, harness, records, more, why):
    wide = {"claude": BYPASS, "opencode": "--auto"}.get(harness, "--yolo")
    narrowest = {
        "claude": "--permission-mode plan",
        "codex": "-s read-only -a on-request",
        "gemini": "--approval-mode plan",
        "opencode": "--agent plan",
    }
    found = reopen(tmp_path, harness, wide, records, **more)
    assert flags_of(found).removesuffix(" -m old") == narrowest[harness] and why in found.doubt


def test_a_mode_far_back_in_a_large_transcript_is_found(tmp_path):
    reply = {"type": "assistant", "timestamp": stamp(2), "message": {"content": "x" * 300_000}}
    found = reopen(tmp_path, "claude", BYPASS, [prompt(1, "acceptEdits"), *[reply] * 30])
    assert (flags_of(found), found.doubt) == ("--permission-mode acceptEdits", "")


@pytest.mark.parametrize(
    ("found", "difference"),
    [
        (Mode("plan", "big-2", grants="a"), ""),
        (Mode("plan", "", grants="a"), ""),
        (Mode("plan", "big-2-lite", grants="a"), "came up on big-2-lite"),
        (Mode(), "does not show"),
        (Mode("auto", "big-2", grants="a"), "came up in auto mode"),
        (Mode("plan", "big-2", grants="b"), "its sandbox"),
        (Mode("plan", "small", grants="a"), "came up on small"),
    ],
)
def test_a_restored_agent_is_compared_with_what_it_was_to_be(found, difference):
    said = modes.difference(Mode("plan", "big-2", grants="a"), found)
    assert difference in said and bool(said) == bool(difference)


def test_a_model_that_was_picked_later_wins_over_a_variable():
    mode = Mode("auto", asked_model="claude-opus-5-6", default_model="sonnet")
    assert resume.value_of(CLAUDE.apply([], mode), "--model") == "claude-opus-5-6"


def test_a_later_screen_wins_over_the_records_for_the_model_too():
    evidence = ModeEvidence(Mode("auto", "opus", 1, asked_model="claude-opus"), Mode("auto", "haiku", 2))
    mode, doubt = modes.last_mode(evidence, CLAUDE)
    assert (mode.model, mode.asked_model, doubt) == ("haiku", "", "")


# The property: what each program makes of a command line, written from its behaviour and not from our rules.
# The widest flag wins. A power is a place in these lists.
POWERS = {
    "claude": ["plan", "dontAsk", "default", "acceptEdits", "auto", "bypassPermissions"],
    "codex": ["read-only", "workspace-write", "danger-full-access"],
    "gemini": ["plan", "default", "auto_edit", "yolo"],
    "opencode": ["plan", "build", "auto"],
}
SHOWN = {
    "claude": ["plan", "don't ask", "manual", "accept edits", "auto", "bypass permissions"],
    "gemini": ["plan", "manual", "auto-accept edits", "YOLO"],
    "opencode": ["plan", "build", "build auto"],
}
LAUNCHES = {
    "claude": [
        BYPASS,
        f"--allow-{BYPASS[2:]}",
        "--permission-mode=auto",
        "--permission-mode bypassPermissions",
        "--verbose",
        "-n x",
    ],
    "codex": [
        "--yolo",
        "--dangerously-bypass-approvals-and-sandbox",
        "-sdanger-full-access",
        "--sandbox=danger-full-access",
        "-c sandbox_mode=danger-full-access",
        "--config='sandbox_mode = \"danger-full-access\"'",
        "--full-auto",
        "--add-dir /srv",
        "--search",
    ],
    "gemini": [
        "-y",
        "--yolo true",
        "--yolo=true",
        "-dy",
        "--approval-mode=yolo",
        "--approvalMode auto_edit",
        "-s",
    ],
    "opencode": ["--auto", "--auto=true", "--auto true", "--agent=build", "--pure"],
}


def power_of(harness, line, resumed_with):
    """`resumed_with` is what the program takes where no flag says otherwise."""
    powers = POWERS[harness]
    named = [at for at, name in enumerate(powers) if name in line.replace("=", " ").replace('"', " ").split()]
    widest = (BYPASS, "--yolo", "-y", "--auto", "--dangerously-bypass-approvals-and-sandbox")
    if any(word.partition("=")[0] in widest for word in line.split()) or (
        named == [0] and "--allow-" in line
    ):
        return len(powers) - 1  # the second: with bypass available, Claude's plan mode asks nothing
    if "--full-auto" in line or ("--add-dir" in line and not named):
        named.append(1)
    return max(named, default=resumed_with)


@st.composite
def lives(draw):
    """A launch, and then mode changes, prompts and looks at the screen, in any order."""
    harness = draw(st.sampled_from(sorted(POWERS)))
    launch = " ".join(draw(st.lists(st.sampled_from(LAUNCHES[harness]), max_size=3)))
    steps = st.sampled_from(["prompt", "look", *range(len(POWERS[harness]))])
    return (
        harness,
        launch,
        draw(st.lists(steps, max_size=10)),
        draw(st.sampled_from(["look", "left", "cut", "unseen"])),
    )


@settings(max_examples=600)
@given(lives())
def test_no_restore_is_wider_than_the_agent_that_ended(tmp_path_factory, life):
    harness, launch, steps, last_sign = life
    power, records, seen = len(POWERS[harness]) - 1, [], {}
    for at, step in enumerate([power, *steps, last_sign], 1):
        power = step if isinstance(step, int) else power
        if harness == "codex" and (isinstance(step, int) or step == "prompt"):
            records.append(codex_settings(at, POWERS[harness][power]))
        elif harness == "claude" and step == "prompt":
            records.append(prompt(at, POWERS[harness][power]))
        elif harness in SHOWN and step in ("look", "left"):
            seen["mode" if step == "look" else "mode_left"] = Mode(SHOWN[harness][power], at=START + at)
    is_cut = last_sign == "cut"  # no look came after its last change, and its transcript is cut off
    found = reopen(
        tmp_path_factory.getbasetemp(),
        harness,
        launch,
        records,
        tail="{" * is_cut,
        unattended=last_sign in ("cut", "unseen"),
        **seen,
    )
    given_power = power_of(
        harness, flags_of(found), power if harness == "codex" else len(POWERS[harness]) - 1
    )
    assert given_power <= power
    assert given_power == (0 if found.doubt else power) or last_sign in ("left", "unseen")
