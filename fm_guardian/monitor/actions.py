"""The function of each action, and the one that types. An action waits, so it runs in the executor."""

import time
from collections.abc import Callable

from fm_guardian.agents import occupancy, own_records, submit
from fm_guardian.agents.answering import answer
from fm_guardian.agents.look import look
from fm_guardian.agents.request import Effect
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import away
from fm_guardian.homes import open_home
from fm_guardian.host import deadline
from fm_guardian.monitor import answer_action, continuation, restore_finish, restore_start
from fm_guardian.monitor.continuation import ContinueReason
from fm_guardian.monitor.life import Action, Life, Report, Trigger
from fm_guardian.monitor.task import Ask, NotStoredError, Task
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes.submit import Submission, SubmitState
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole

_STILL_AWAY = " (automatic message; the captain is still away)"


def carry_out(task: Task, ask: Ask) -> Report:
    """How the action ended."""
    try:
        return _FUNCTIONS[task.action](task, ask)
    except NotStoredError:
        return _put_off(task)


def text_for(each: WatchedAgent, life: Life, settings: Settings) -> str:
    """What continues it. A session must not take that for its captain's words, which would end away mode.

    Raises OSError if its home cannot be read.
    """
    if life.continuation.text:
        return life.continuation.text
    asked = life.continuation.message if life.reason in continuation.OWES_MESSAGE else ""
    text = asked or settings.continue_text
    if each.belonging.role not in (AgentRole.SESSION, AgentRole.WITHOUT_LOCK):
        return text

    def for_its_home() -> str:
        home = open_home(each.belonging.home)
        if away.read_away(home).on:
            return home.marked(text + _STILL_AWAY)
        return home.marked(text) if asked else text

    return deadline.read_in(each.belonging.home, for_its_home)


def _continue(task: Task, ask: Ask) -> Report:
    is_recorded = False

    def record(text: str) -> None:
        nonlocal is_recorded
        ask(task.report(Trigger.ABOUT_TO_TYPE, text=text))
        is_recorded = True

    try:
        if task.agent.agent.terminal:
            return _continue_without_keys(task, record)
        result = _finish_leftover(task, record) if task.life.continuation.text else _type(task, ask, record)
    except (GuardianError, OSError) as error:
        return task.report(Trigger.TYPED, problem=cause_of(error)) if is_recorded else _put_off(task)
    if result is None:
        return _put_off(task)
    is_delivered = result.state is SubmitState.DELIVERED
    return task.report(Trigger.TYPED, problem="" if is_delivered else result.detail or result.state)


def _continue_without_keys(task: Task, record: Callable[[str], None]) -> Report:
    agent = task.agent.agent
    if task.life.continuation.text:  # an earlier monitor may have sent it, so it is never sent again
        record(task.life.continuation.text)
        return task.report(Trigger.TYPED, problem="the monitor was ended as it sent the text")
    turn = own_records.last_turn(agent)
    if turn is None or not continuation.is_as_planned(task.agent.status, turn, time.time()):
        return _put_off(task)
    text = text_for(task.agent, task.life, task.settings)
    result = answer.say_without_keys(agent, text, lambda: record(text))
    return (
        _put_off(task) if result.effect is Effect.NONE else task.report(Trigger.TYPED, problem=result.detail)
    )


def _put_off(task: Task) -> Report:
    return task.report(Trigger.PUT_OFF, text=task.life.continuation.text)


def _type(task: Task, ask: Ask, record: Callable[[str], None]) -> Submission | None:
    """None if something is in the way."""
    agent, settings, home = task.agent.agent, task.settings, task.home.member.home if task.home else None
    seen = look(agent.endpoint, settings, agent.pid)
    status = occupancy.status_in(agent.endpoint, seen, settings)
    if status is None or not continuation.is_as_planned(task.agent.status, status, time.time()):
        return None  # the observer will see that too
    closing = task.report(Trigger.ABOUT_TO_CLOSE_MENU)
    if status.menu_open and not submit.close_limit_menu(
        agent.endpoint, agent.pid, settings, lambda: ask(closing)
    ):
        return None
    text = text_for(task.agent, task.life, settings)
    result = submit.deliver(agent.endpoint, text, agent.pid, settings, record=record, home=home)
    return None if result.state is SubmitState.DEFERRED else result


def _finish_leftover(task: Task, record: Callable[[str], None]) -> Submission | None:
    """Press Enter on the text that an earlier monitor left. It is never typed again."""
    agent, text = task.agent.agent, task.life.continuation.text
    if not look(agent.endpoint, task.settings, agent.pid).agent_has_keys:
        return None
    record(text)
    result = submit.finish(agent.endpoint, text, agent.pid, task.settings)
    return None if result.state is SubmitState.DEFERRED and not result.look.agent_has_keys else result


def _answer(task: Task, ask: Ask) -> Report:
    """A person's Continue types the message that the agent is owed, if there is one."""
    owed = task.life._replace(
        reason=ContinueReason.RESTORED, continuation=task.life.continuation._replace(text="")
    )
    return answer_action.give(task, ask, lambda: text_for(task.agent, owed, task.settings))


_FUNCTIONS: dict[Action, Callable[[Task, Ask], Report]] = {
    Action.CONTINUE: _continue,
    Action.ANSWER: _answer,
    Action.START: restore_start.start,
    Action.READ_EXIT: restore_finish.read_exit,
    Action.SEAT: restore_finish.seat,
}
