"""What an action is given."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.launch import Launch, LaunchSecrets
from fm_guardian.monitor.life import Action, Life, Report, Trigger
from fm_guardian.observe.homes import HomeView
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes import tmux_servers
from fm_guardian.panes.backends import DEFAULT_BACKEND
from fm_guardian.settings import Settings
from fm_guardian.store.restores import Restore


class Task(NamedTuple):
    """An action, with a snapshot of all that it may know. It never opens the store."""

    action: Action
    agent: WatchedAgent
    life: Life
    settings: Settings
    home: HomeView | None = None
    launch: Launch | None = None
    secrets: LaunchSecrets | None = None  # None if this process never saw the agent alive
    live: Sequence[Observation] = ()  # every agent that runs
    newcomer: Observation | None = None  # the one that its restore has started

    @property
    def in_its_pane(self) -> Agent:
        """The agent, with the server in which it is restored. If it had none, that of a plain `tmux`."""
        agent = self.agent.agent
        if agent.backend or self.launch is None:
            return agent
        return agent._replace(backend=DEFAULT_BACKEND, socket=tmux_servers.socket_of(self.launch.variables))

    def report(
        self, trigger: Trigger, attempt: Restore | None = None, *, text: str = "", problem: str = ""
    ) -> Report:
        return Report(self.life.serial, trigger, attempt, text, problem)


class NotStoredError(Exception):
    """An effect must not happen: its phase could not be stored, or the action is no longer wanted."""


Ask = Callable[[Report], None]  # returns once the report is stored, or raises NotStoredError
