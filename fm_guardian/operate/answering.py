"""`agent answer` and `agent say`. They ask the monitor, as a phone does."""

import time

from fm_guardian.agents.answering.answer import NO_ROUTE
from fm_guardian.agents.request import AgentRequest, DialogKind
from fm_guardian.agents.states import AgentState, describe
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.host.text import visible
from fm_guardian.monitor.answering import deeds_for
from fm_guardian.observe import roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.operate import requesting
from fm_guardian.panes.submit import as_message, check_text
from fm_guardian.settings import Settings
from fm_guardian.store.cards import DENY, Deed
from fm_guardian.store.requests import RequestKind, Settled


def waiting(settings: Settings, name: str, request_id: str | None) -> tuple[WatchedAgent, AgentRequest]:
    """The agent and its request. With an id or a digest, it must be that one."""
    each = requesting.named(roster.look(settings), name)
    if (request := each.status.request) is None:
        hint = f"To see it: {each.attach}" if each.attach else each.whereabouts
        state = describe(each.status, time.time())
        if each.status.state is AgentState.ASKING and not each.can_be_reached:
            raise GuardianError(f"{name} {state}, but {NO_ROUTE}", hint)
        raise GuardianError(f"{name} has no request that can be answered from here ({state})", hint)
    if request_id not in (None, request.id, request.digest):
        hint = "Another request waits now. Run this with no answer and no --request to see it."
        raise GuardianError(f"that request of {name} no longer waits, and nothing was sent", hint)
    return each, request


def words_for(request: AgentRequest) -> list[str]:
    """Each answer that it takes."""
    return list(dict.fromkeys(deed.text or deed.kind for deed in (*deeds_for(request), DENY)))


def choose(request: AgentRequest, word: str) -> Deed:
    """An option is found by its label, which goes before our own words."""
    deeds = (*deeds_for(request), DENY)
    exact = [deed for deed in deeds if deed.text and word in (deed.text, visible(deed.text))]
    typed = word.strip().casefold()
    alike = [deed for deed in deeds if typed in (deed.label.casefold(), (deed.text or deed.kind).casefold())]
    if len({deed[1:] for deed in exact or alike}) == 1:
        return (exact or alike)[0]
    if request.doubt:
        raise GuardianError(
            f"it can only be denied from here, because {request.doubt}", "Answer it where it runs."
        )
    hint = f"It takes: {', '.join(map(visible, words_for(request)))}."
    if request.kind is not DialogKind.QUESTION:
        hint += " Nothing lasting can be granted from here."
    raise UsageError("that is no answer to this request", hint)


def answer(settings: Settings, each: WatchedAgent, request: AgentRequest, word: str) -> Settled:
    deed = choose(request, word)
    return requesting.ask(settings, deed.kind, each, request.digest, deed.text)


def say(settings: Settings, name: str, text: str) -> Settled:
    check_text(text := as_message(text))
    return requesting.ask(settings, RequestKind.SAY, requesting.named(roster.look(settings), name), text=text)
