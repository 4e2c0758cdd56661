"""The launch of every watched agent, and what on the disk stands in the way of repeating one."""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence

from fm_guardian.agents import environment, finding, launch
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.launch import Launch, LaunchSecrets
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.resume import UnclearLaunchError
from fm_guardian.agents.transcripts import UnknownRecordError
from fm_guardian.errors import cause_of
from fm_guardian.host import records
from fm_guardian.host.deadline import read_in
from fm_guardian.monitor import reopening
from fm_guardian.monitor.reopening import Reopening
from fm_guardian.monitor.restore_policy import RestoreObstacle
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.store import restores
from fm_guardian.store.agent_rows import RestoreReason
from fm_guardian.store.database import Database


class LaunchBook:
    """Both are by the agent's fingerprint. Only an agent that this process saw alive has secrets."""

    def __init__(self) -> None:
        self.launches: dict[str, Launch] = {}
        self.secrets: dict[str, LaunchSecrets] = {}
        self._reopenings: dict[str, tuple[WatchedAgent, Reopening]] = {}  # each with what it was made from
        self._key = b""  # of the hashes

    def recall(self, db: Database, keys: Collection[str]) -> None:
        for key, body in restores.launches(db).items():
            if key in keys and key not in self.launches:
                with contextlib.suppress(records.DamagedRecordError):  # it then has no launch on record
                    self.launches[key] = records.decode(Launch, body)

    def save(self, db: Database, state_dir: str, stored: Collection[str]) -> None:
        """Hash the variables that this process holds, and store the launches of the `stored` agents."""
        with contextlib.suppress(OSError):  # the disk is full, so the store's write fails too
            key = environment.key_in(state_dir) if self.secrets else b""
            for each, secrets in self.secrets.items():
                if self.launches[each].hashes is None or key != self._key:
                    hashes = environment.hashes_of(secrets.variables, key)
                    self.launches[each] = self.launches[each]._replace(hashes=hashes)
            self._key = key
        restores.put_launches(db, {key: each for key, each in self.launches.items() if key in stored})

    def follow(self, agents: Iterable[WatchedAgent], keys: Collection[str]) -> None:
        """Read the launch of each of these that is new. Only those with these fingerprints are kept."""
        self.launches = {key: each for key, each in self.launches.items() if key in keys}
        self.secrets = {key: each for key, each in self.secrets.items() if key in keys}
        self._reopenings = {key: each for key, each in self._reopenings.items() if key in keys}
        for each in agents:
            with contextlib.suppress(OSError):  # it has just ended, or its folder hangs
                self._follow(each.agent)

    def reopening_of(self, ended: WatchedAgent) -> Reopening | None:
        """None if there is no command for it. It is kept, since making it reads the transcript."""
        key = ended.agent.fingerprint
        known = self.launches.get(key)
        if known is None or known.problem or not ended.agent.conversation:
            return None
        if key not in self._reopenings or self._reopenings[key][0] != ended:
            try:
                self._reopenings[key] = ended, reopening.prepare(ended, known, self.secrets.get(key))
            except (OSError, UnclearLaunchError):
                return None
        return self._reopenings[key][1]

    def _follow(self, agent: Agent) -> None:
        key = agent.fingerprint
        if key not in self.secrets and (process := finding.live_process(agent)):
            found, secrets = read_in(agent.cwd, lambda: launch.read(agent, process))
            if finding.live_process(agent):  # else its files in /proc may have been empty
                self.launches[key] = _merged(self.launches.get(key, found), found)
                self.secrets[key] = secrets
        known = self.launches.get(key)
        is_unseen = known and agent.transcript and known.transcript_seen != agent.conversation
        if (
            known
            and is_unseen
            and read_in(agent.config_dir, lambda: os.path.exists(reopening.transcript_of(agent)))
        ):
            self.launches[key] = known._replace(
                transcript_seen=agent.conversation, withdrawn=_withdrawn_earlier(agent, known)
            )


def _merged(earlier: Launch, found: Launch) -> Launch:
    """The secrets fit only the words just read, but the earlier record knows the program that was started."""
    if not earlier.problem:
        found = found._replace(
            executable=earlier.executable, program=earlier.program, program_version=earlier.program_version
        )
    return found._replace(transcript_seen=earlier.transcript_seen, withdrawn=earlier.withdrawn)


def _withdrawn_earlier(agent: Agent, known: Launch) -> tuple[str, ...]:
    """A grant that was taken back stays so after `/clear`, but only the transcript before that says so."""
    found: tuple[str, ...] = ()
    with contextlib.suppress(OSError, UnknownRecordError):
        if known.transcript_seen:
            earlier = agent._replace(conversation=known.transcript_seen, transcript="")
            found = reopening.recorded_mode(earlier).withdrawn
    return tuple(sorted({*known.withdrawn, *found}))


def find_obstacle(agent: Agent, known: Launch | None) -> RestoreObstacle | None:
    if known is None or known.problem:
        detail = known.problem if known else "it ended before its launch could be read"
        return RestoreObstacle(RestoreReason.UNCLEAR_LAUNCH, detail)
    if agent.terminal and known.server_confined:
        return RestoreObstacle(RestoreReason.UNCLEAR_LAUNCH, "its shell was confined, and tmux would not be")
    if not agent.conversation:
        return RestoreObstacle(RestoreReason.NO_CONVERSATION, "nothing proves which conversation was its own")
    try:
        return read_in(agent.cwd, lambda: _obstacle_on_disk(agent, known))
    except OSError as error:
        return RestoreObstacle(RestoreReason.UNREADABLE, f"its files cannot be read: {cause_of(error)}")


def program_to_run(agent: Agent, known: Launch, head: Sequence[str]) -> tuple[str, list[str]]:
    """The file to execute, and the words up to the agent's own. The file is empty if none is left.

    It is the file that ran, in whatever version is there now. Its name may lead to a script that adds flags
    of its own, so that is used only once an update has removed the file.
    """

    def by_name(word: str) -> str:
        return launch.find_program(word, known.cwd, known.variables)

    if len(head) > 1 and known.program and not os.path.exists(known.program):
        # A wrapper must not be lost, so only a bare script is looked up again.
        is_script = os.path.join(known.cwd, head[-1]) == known.program
        name = program_of(agent.harness).executable
        return (by_name(name), [name]) if is_script else ("", [])
    named = by_name(head[0])
    is_the_same = named and os.path.realpath(named) == known.executable
    return named if is_the_same or not os.access(known.executable, os.X_OK) else known.executable, list(head)


def was_updated(known: Launch) -> bool:
    return bool(known.program) and launch.version_of(known.program) != known.program_version


def _obstacle_on_disk(agent: Agent, known: Launch) -> RestoreObstacle | None:
    for folder in (known.cwd, agent.cwd):
        if not os.path.isdir(folder):
            return RestoreObstacle(RestoreReason.FOLDER_GONE, f"its folder {folder} is gone")
    history: Agent | None = agent if program_of(agent.harness).records else None
    if reopening.is_unwritten(agent, known):
        if known.forked_from == "":
            detail = "it is a fork with no prompt yet, and nothing proves whose history it had"
            return RestoreObstacle(RestoreReason.NO_CONVERSATION, detail)
        history = agent._replace(conversation=known.forked_from, transcript="") if known.forked_from else None
    if history and not os.path.isfile(reopening.transcript_of(history)):
        detail = f"the transcript of {history.conversation} is gone"
        return RestoreObstacle(RestoreReason.TRANSCRIPT_GONE, detail)
    if os.path.isdir(agent.config_dir) and os.statvfs(agent.config_dir).f_bavail == 0:
        return RestoreObstacle(RestoreReason.CANNOT_WRITE, f"the disk of {agent.config_dir} is full")
    if not program_to_run(agent, known, [word.text for word in known.head])[0]:
        gone = known.program if known.program and not os.path.exists(known.program) else known.head[0].text
        return RestoreObstacle(RestoreReason.PROGRAM_GONE, f"its program {gone} is gone")
    return None
