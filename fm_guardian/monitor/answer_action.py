"""The action that gives an agent a person's answer, or our denial."""

from collections.abc import Callable

from fm_guardian.agents import occupancy, own_records, submit
from fm_guardian.agents.answering import answer as dialogs
from fm_guardian.agents.look import look
from fm_guardian.agents.request import AnswerResult, Choice, Effect, Verdict
from fm_guardian.agents.states import AgentState
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host.waiting import poll_until
from fm_guardian.monitor.life import Report, Trigger
from fm_guardian.monitor.task import Ask, Task
from fm_guardian.panes.model import TypingCause
from fm_guardian.panes.submit import SubmitState
from fm_guardian.store.requests import RequestKind

_RECORDED_WITHIN = 10


def give(task: Task, ask: Ask, continue_text: Callable[[], str]) -> Report:
    order, agent, has_asked = task.life.order, task.agent.agent, False
    assert order

    def before_effect(_: str = "") -> None:
        nonlocal has_asked
        ask(task.report(Trigger.ABOUT_TO_ANSWER))
        has_asked = True

    try:
        if order.kind is RequestKind.INTERRUPT:
            result = dialogs.interrupt(agent, task.settings, before_effect)
        elif order.kind in (RequestKind.SAY, RequestKind.CONTINUE):
            result = _say(task, order.text or continue_text(), before_effect)
        else:
            choice = Choice(Verdict(order.kind), order.text)
            result = dialogs.answer(agent, order.stop, choice, task.settings, before_effect)
    except (GuardianError, OSError) as error:
        result = AnswerResult(Effect.UNCONFIRMED if has_asked else Effect.NONE, cause_of(error))
    trigger = Trigger.PUT_OFF if result.effect is Effect.NONE else Trigger.ANSWERED
    return task.report(trigger, problem=result.detail)._replace(effect=result.effect)


def _say(task: Task, text: str, record: Callable[[str], None]) -> AnswerResult:
    agent, settings, home = task.agent.agent, task.settings, task.home.member.home if task.home else None
    if not agent.backend:
        return dialogs.say_without_keys(agent, text, lambda: record(text))
    seen = look(agent.endpoint, settings, agent.pid)
    status = occupancy.status_in(agent.endpoint, seen, settings)
    if status and (status.state is AgentState.ASKING or status.menu_open):
        return AnswerResult(Effect.NONE, "a dialog is open, and would take the text for its answer")
    if seen.cause is TypingCause.PENDING:
        return AnswerResult(Effect.NONE, "a draft is in its composer")
    before = own_records.last_turn(agent)
    result = submit.deliver(agent.endpoint, text, agent.pid, settings, record=record, home=home)
    if result.state is not SubmitState.DELIVERED:
        effect = Effect.NONE if result.state is SubmitState.DEFERRED else Effect.UNCONFIRMED
        return AnswerResult(effect, result.detail or result.cause)
    # With no turn on record, only its screen can show that it took the text.
    if before and not poll_until(lambda: own_records.last_turn(agent) != before, _RECORDED_WITHIN):
        return AnswerResult(Effect.UNCONFIRMED, "its records show no new turn")
    return AnswerResult(Effect.DONE)
