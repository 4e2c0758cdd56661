"""Codex's dialogs. They are answered through its daemon, and by keys where that cannot close them."""

import functools
import re
import time
from collections.abc import Callable

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering import codex_calls, codex_daemon
from fm_guardian.agents.answering.codex_calls import Call
from fm_guardian.agents.answering.menus import MenuOption, find_options, legible
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY
from fm_guardian.agents.dialogs import Dialog, effect_of, rows_now
from fm_guardian.agents.own_records import file_signature, open_files
from fm_guardian.agents.request import FROM_SCREEN, AgentRequest, Choice, DialogKind, Doubt, Effect, Verdict

_OPTION = r"(?:  )?([› ]) (\d)\. (.*)"
_TITLE = r"  (Would you like to |Do you want to |Question \d+/\d+|Field \d+/\d+)"
_CUT = r"  \[… \d+ lines?\]"
_TRANSCRIPT = r".*/sessions/.*/rollout-[^/]*\.jsonl"
_PLAN_TITLE, _APPROVES_PLAN = "  Implement this plan?", "Yes, implement this plan"
_OTHER_THREAD = "  Thread: "
_REREAD_AFTER = 30  # seconds
_DENIAL_RECORDED_WITHIN = 0.3  # seconds
_MOST_KEPT = 100  # agents
_SPARED_FOR = 10  # seconds for which a daemon that did not answer is not asked

_last_read: dict[str, tuple[object, list[Call]]] = {}  # by transcript: the signs of a change, and the calls
_spared_until: dict[str, float] = {}  # by config folder


def read_dialog(agent: Agent, rows: list[str]) -> Dialog | None:
    first, options = find_options(rows, _OPTION)
    if not (options and agent.transcript):
        return None
    if options[0].rows[0].startswith(_APPROVES_PLAN) and _PLAN_TITLE in rows[:first]:
        return _plan(agent, range(rows.index(_PLAN_TITLE), len(rows)), options[0].digit)
    top = next((at for at in range(first) if re.match(_TITLE, rows[at])), None)
    if top is None:
        return None
    # Only a Codex that has no daemon holds its transcripts open, with those of its subagents.
    if held := sorted(path for path in open_files(agent) if re.fullmatch(_TRANSCRIPT, path)):
        calls = [call for path in held for call in codex_calls.without_result(path, agent.cwd)]
    else:
        calls = _in_daemon(agent, rows)
    if not calls:
        return None
    body = [row for row in rows[top:first] if row]
    # After an answer through the daemon, another thread's dialog would stay open, and hide the next.
    by_keys = bool(held) or any(row.startswith(_OTHER_THREAD) for row in body)
    call = _on_screen(calls, body, by_keys=by_keys)
    request, keys = call.request, _keys(call.request, options)
    if request.kind is not DialogKind.QUESTION:
        request = request._replace(options=tuple(" ".join(each.rows) for each in options))
    elif by_keys and "tab to add notes" not in " ".join(rows[first:]):
        keys = {}
    if not (keys or request.doubt):
        request = request._replace(doubt=Doubt.NO_OPTION)
    confirm, send = functools.partial(_confirm, agent, call), functools.partial(_send, agent, call)
    return Dialog(request, keys | {DENY: "esc"}, range(top, len(rows)), confirm, None if by_keys else send)


def read_waiting(agent: Agent) -> Dialog | None:
    """With no screen to say which is shown, the conversation's own request goes before a subagent's."""
    calls = sorted(_in_daemon(agent, None), key=lambda call: bool(call.subagent))
    if not calls:
        return None
    request = calls[0].request
    is_question = request.kind is DialogKind.QUESTION
    choices = [Choice(Verdict.OPTION, label) for label in request.options] if is_question else [ALLOW]
    confirm, send = functools.partial(_confirm, agent, calls[0]), functools.partial(_send, agent, calls[0])
    return Dialog(request, dict.fromkeys([*choices, DENY], ""), (), confirm, send)


def say(agent: Agent, text: str, before_effect: Callable[[], object]) -> bool:
    return codex_daemon.start_turn(agent.config_dir, agent.conversation, text, before_effect)


def interrupt(agent: Agent, before_effect: Callable[[], object]) -> bool:
    return codex_daemon.interrupt(agent.config_dir, agent.conversation, before_effect)


def _in_daemon(agent: Agent, rows: list[str] | None) -> list[Call]:
    """The daemon is asked again only once the screen or a transcript has changed, or after a while."""
    now, (signs_then, calls) = time.monotonic(), _last_read.get(agent.transcript, (None, []))
    paths = {agent.transcript, *(call.transcript for call in calls)}
    signs = (rows, {path: file_signature(path) for path in paths}, now // _REREAD_AFTER)
    if signs == signs_then and rows is not None:  # with no screen, nothing shows that a prompt has opened
        return calls
    if now < _spared_until.get(agent.config_dir, 0):
        raise TimeoutError
    if len(_last_read) > _MOST_KEPT:
        _last_read.clear()
    _last_read.pop(agent.transcript, None)
    try:
        calls = codex_daemon.waiting(
            agent.config_dir, agent.conversation, briefly=agent.config_dir in _spared_until
        )
    except TimeoutError:
        _spared_until[agent.config_dir] = time.monotonic() + _SPARED_FOR
        raise
    _spared_until.pop(agent.config_dir, None)
    _last_read[agent.transcript] = signs, calls
    return calls


def _on_screen(calls: list[Call], body: list[str], *, by_keys: bool) -> Call:
    """The call that the dialog is for. Each is tried at every row, since a command can imitate a dialog."""
    is_cut = re.match(_CUT, body[-1]) is not None
    lines = [legible(row) for row in body[: -1 if is_cut else None]]
    threads = [row.removeprefix(_OTHER_THREAD) for row in body if row.startswith(_OTHER_THREAD)]
    calls = sorted(calls, key=lambda call: bool(call.subagent))
    possible = [call for call in calls if not (threads and call.subagent) or call.subagent in threads]
    forms = [(legible(form), form, call) for call in possible for form in call.shown]
    ends = filter(None, ("".join(lines[at:]) for at in range(len(lines))))  # the longest first
    matching = [
        call._replace(shown=(form,))
        for end in ends
        for seen, form, call in forms
        if (seen.startswith(end) if is_cut else seen == end)
    ]
    call = (matching or possible or calls)[0]
    # The daemon binds an answer to the call that was read, so there a look-alike does no harm.
    if not matching or (len(matching) > 1 and by_keys):
        doubt: str = Doubt.LOOK_ALIKE if matching else Doubt.DIFFER
    elif not call.is_script:
        return call
    elif is_cut or sum(line.startswith("$") for line in lines) > call.shown[0].startswith("$"):
        doubt = "its records have only the script, and its screen does not show the command whole and plainly"
    else:
        text = f"{call.shown[0]}\n\nFrom this script:\n{call.request.text}"
        return call._replace(request=call.request._replace(text=text))
    text, doubt = "\n".join(row[2:] for row in body), call.request.doubt or doubt
    return call._replace(request=call.request._replace(id=FROM_SCREEN + call.id, text=text, doubt=doubt))


def _keys(request: AgentRequest, options: list[MenuOption]) -> dict[Choice, str]:
    if request.kind is not DialogKind.QUESTION:
        found = re.fullmatch(r"Yes, proceed \(([a-z])\)", options[0].rows[0])
        return {ALLOW: found[1]} if found else {}
    return {
        Choice(Verdict.OPTION, label): option.digit
        for label, option in zip(request.options, options, strict=False)
        if legible(label).startswith(legible(option.rows[0].partition("  ")[0]).removesuffix("…"))
    }


def _send(agent: Agent, call: Call, choice: Choice) -> bool:
    has_sent = codex_daemon.send(agent.config_dir, call, choice)
    _last_read.pop(agent.transcript, None)  # the next of two identical calls leaves every sign as it is
    return has_sent


def _confirm(agent: Agent, call: Call, choice: Choice) -> Effect | None:
    was_interrupted = codex_calls.was_interrupted(call)  # read first, since it is written last
    if given := codex_calls.recorded_answer(call):
        return effect_of(choice, given)
    if call.asked and codex_daemon.has_started(agent.config_dir, call):
        return effect_of(choice, ALLOW)
    if not call.asked and _is_ticked(agent, call):
        time.sleep(_DENIAL_RECORDED_WITHIN)  # the tick may be that of the same command, asked earlier
        return effect_of(choice, codex_calls.recorded_answer(call) or ALLOW)
    return effect_of(choice, DENY if was_interrupted else None)


def _is_ticked(agent: Agent, call: Call) -> bool:
    """Whether its history shows the command as approved. Nothing is recorded while that or another runs."""
    rows = [] if agent.terminal else rows_now(agent)
    first, _ = find_options(rows, _OPTION)
    wanted = legible("".join(call.shown[:1]))
    if not wanted or (first < len(rows) and wanted[:200] in legible("".join(rows[:first]))):
        return False  # it still asks
    last = next((row for row in reversed(rows) if row.startswith(("✔ ", "✗ "))), "")
    found = re.fullmatch(r"✔ You approved codex to run (.+?)(?: \.\.\.|…)?(?: this(?: time)?)?", last)
    return found is not None and wanted.startswith(legible(f"$ {found[1]}"))


def _plan(agent: Agent, rows: range, digit: str) -> Dialog | None:
    """Its first option leaves Plan mode, and keeps the context and the approvals as they are."""
    request = codex_calls.last_plan(agent.transcript)
    if request is None:
        return None

    def confirm(choice: Choice) -> Effect | None:
        if (prompt := codex_calls.prompt_after(agent.transcript, request.recorded_at)) is not None:
            return effect_of(choice, ALLOW if prompt == "Implement the plan." else DENY)
        shown = [row for row in rows_now(agent) if row]  # a rejection is not recorded
        stays = _PLAN_TITLE not in shown and "Plan mode" in " ".join(shown[-2:])
        return Effect.DONE if stays and choice == DENY else None

    return Dialog(request, {ALLOW: digit, DENY: "esc"}, rows, confirm)
