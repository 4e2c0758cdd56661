"""The launch of every watched agent, and what on the disk stands in the way of repeating one."""

import contextlib
import os
from collections.abc import Collection

from fm_guardian.agents import finding, launch
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.launch import Launch, LaunchSecrets
from fm_guardian.agents.own_records import with_deadline
from fm_guardian.agents.registry import program_of
from fm_guardian.errors import cause_of
from fm_guardian.host import records
from fm_guardian.monitor.restore_policy import RestoreObstacle
from fm_guardian.monitor.tracked import TrackedAgent
from fm_guardian.store import restores
from fm_guardian.store.database import Database
from fm_guardian.store.restores import RestoreReason


class LaunchBook:
    """Both are by the agent's fingerprint. Only an agent that this process saw alive has secrets."""

    def __init__(self) -> None:
        self.launches: dict[str, Launch] = {}
        self.secrets: dict[str, LaunchSecrets] = {}

    def recall(self, db: Database) -> None:
        for key, body in restores.launches(db).items():
            if key not in self.launches:
                with contextlib.suppress(records.DamagedRecordError):  # it then has no launch on record
                    self.launches[key] = records.decode(Launch, body)

    def follow(self, agents: Collection[TrackedAgent]) -> None:
        """Read the launch of each new agent, and drop those of all others than these."""
        keys = {each.agent.fingerprint for each in agents}
        self.launches = {key: each for key, each in self.launches.items() if key in keys}
        self.secrets = {key: each for key, each in self.secrets.items() if key in keys}
        for each in agents:
            with contextlib.suppress(OSError):  # it has just ended, or its folder hangs
                self._follow(each.agent)

    def _follow(self, agent: Agent) -> None:
        key = agent.fingerprint
        if key not in self.secrets and (process := finding.live_process(agent)):
            found, secrets = with_deadline(agent.cwd, lambda: launch.read(agent, process))
            if finding.live_process(agent):  # else its files in /proc may have been empty
                self.launches[key] = _merged(self.launches.get(key, found), found)
                self.secrets[key] = secrets
        known = self.launches.get(key)
        is_unseen = known and agent.transcript and known.transcript_seen != agent.conversation
        if (
            known
            and is_unseen
            and with_deadline(agent.config_dir, lambda: os.path.exists(_transcript(agent)))
        ):
            self.launches[key] = known._replace(transcript_seen=agent.conversation)


def _merged(earlier: Launch, found: Launch) -> Launch:
    """The earlier record knows the version that was started, but the secrets fit only the words just read."""

    def secret_places(each: Launch) -> tuple[object, ...]:
        return each.head, each.flags, each.private_variables

    if secret_places(earlier) == secret_places(found):
        return earlier
    version = found.program_version if earlier.problem else earlier.program_version
    return found._replace(program_version=version, transcript_seen=earlier.transcript_seen)


def opening_words(agent: Agent, known: Launch) -> list[str]:
    """Those that name its conversation. One that never had a prompt has no transcript to resume."""
    rules = program_of(agent.harness).resume
    assert rules
    is_empty = rules.begin and known.transcript_seen != agent.conversation
    return [rules.begin if is_empty else rules.reopen, agent.conversation]


def find_obstacle(agent: Agent, known: Launch | None) -> RestoreObstacle | None:
    if known is None or known.problem:
        detail = known.problem if known else "it ended before its launch could be read"
        return RestoreObstacle(RestoreReason.UNCLEAR_LAUNCH, detail)
    if not agent.conversation:
        return RestoreObstacle(RestoreReason.NO_CONVERSATION, "nothing proves which conversation was its own")
    try:
        return with_deadline(agent.cwd, lambda: _obstacle_on_disk(agent, known))
    except OSError as error:
        return RestoreObstacle(RestoreReason.UNREADABLE, f"its files cannot be read: {cause_of(error)}")


def program_to_run(known: Launch, *, accept_upgrade: bool) -> str:
    """The file that it ran, by its usual name if that still leads there. Empty if none is left."""
    named = launch.find_program(known.head[0].text, known.cwd, known.variables)
    if named and (os.path.realpath(named) == known.executable or (accept_upgrade and _was_upgraded(known))):
        return named
    return known.executable if os.access(known.executable, os.X_OK) else named


def _was_upgraded(known: Launch) -> bool:
    return bool(known.program) and launch.version_of(known.program) != known.program_version


def _obstacle_on_disk(agent: Agent, known: Launch) -> RestoreObstacle | None:
    for folder in (known.cwd, agent.cwd):
        if not os.path.isdir(folder):
            return RestoreObstacle(RestoreReason.FOLDER_GONE, f"its folder {folder} is gone")
    program = program_of(agent.harness)
    assert program.resume
    needs_transcript = program.records and opening_words(agent, known)[0] == program.resume.reopen
    if needs_transcript and not os.path.isfile(_transcript(agent)):
        return RestoreObstacle(
            RestoreReason.TRANSCRIPT_GONE, f"the transcript of {agent.conversation} is gone"
        )
    if os.path.isdir(agent.config_dir) and os.statvfs(agent.config_dir).f_bavail == 0:
        return RestoreObstacle(RestoreReason.CANNOT_WRITE, f"the disk of {agent.config_dir} is full")
    is_script = len(known.head) > 1 and known.program
    if not program_to_run(known, accept_upgrade=True) or (is_script and not os.path.exists(known.program)):
        gone = known.program if is_script and not os.path.exists(known.program) else known.head[0].text
        return RestoreObstacle(RestoreReason.PROGRAM_GONE, f"its program {gone} is gone")
    if _was_upgraded(known):
        detail = f"{known.program} was replaced since it started, and its flags may now mean something else"
        return RestoreObstacle(RestoreReason.PROGRAM_UPGRADED, detail)
    return None


def _transcript(agent: Agent) -> str:
    """By its id if the program allows, since the path on record may be one inside a sandbox."""
    rules = program_of(agent.harness).records
    if rules and rules.transcript_of and not os.path.exists(agent.transcript):
        return rules.transcript_of(agent.config_dir, agent.cwd, agent.conversation)
    return agent.transcript
