"""The command that opens an ended agent's conversation again, in the mode that it had last."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fm_guardian.agents import launch, modes, own_records, resume
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.launch import Launch, LaunchSecrets
from fm_guardian.agents.modes import Mode, ModeEvidence
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.resume import LaunchWord, Option
from fm_guardian.agents.resuming.rules import ResumeRules
from fm_guardian.agents.states import StateCause
from fm_guardian.agents.transcripts import UnknownRecordError
from fm_guardian.errors import cause_of
from fm_guardian.host.deadline import read_in
from fm_guardian.host.text import printable
from fm_guardian.observe.watched import WatchedAgent


class Reopening(NamedTuple):
    head: Sequence[LaunchWord]
    opening: Sequence[str]  # the words that name the conversation
    options: Sequence[Option]
    cwd: str
    mode: Mode
    doubt: str = ""  # why its mode is the narrowest, and not its own

    @property
    def words(self) -> list[LaunchWord]:
        operands = resume.words_of(each for each in self.options if not each.name)
        flags = resume.words_of(each for each in self.options if each.name)
        return [*self.head, *operands, *map(LaunchWord, self.opening), *flags]

    @property
    def shown(self) -> str:
        """The command for a person, with its secrets masked."""
        return shlex.join(word.masked.text for word in self.words)


def rules_of(agent: Agent) -> ResumeRules:
    rules = program_of(agent.harness).resume
    assert rules
    return rules


def prepare(ended: WatchedAgent, known: Launch, secrets: LaunchSecrets | None, doubt: str = "") -> Reopening:
    """Without `secrets`, its private words stay masked. A `doubt` makes the mode the narrowest.

    Raises OSError if its files cannot be read in time.
    """
    agent, rules = ended.agent, rules_of(ended.agent)
    if known.hashes is None and secrets is None:
        doubt = "its launch was recorded by an earlier release, which kept neither its mode nor its variables"
    mode, untold = _last_mode(ended, rules)
    if doubt := doubt or untold:
        mode = modes.narrowest(mode, rules.modes)
    mode = mode._replace(
        withdrawn=(*mode.withdrawn, *known.withdrawn),
        folder="" if mode.folder == known.cwd else mode.folder,
        default_model=known.variables.get(rules.model_variable, ""),
    )
    private = iter(secrets.words if secrets else ())
    head, flags = (
        [word._replace(text=next(private, word.text)) if word.private else word for word in part]
        for part in (known.head, known.flags)
    )

    def on_disk() -> Reopening:
        texts = [_from_worktree(word.text, known) if known.in_worktree else word.text for word in flags]
        options = resume.parse(texts, rules.syntax, lambda word: launch.is_path(word, known.cwd))
        cwd = agent.cwd if known.in_worktree else known.cwd
        return Reopening(
            head, opening_words(agent, known), rules.modes.apply(options, mode), cwd, mode, doubt
        )

    return read_in(agent.cwd, on_disk)


def by_hand(agent: Agent, found: Reopening | None) -> str:
    """A sentence that gives the command by which a person can resume it. Empty if we know of none."""
    program = program_of(agent.harness)

    def command(cwd: str, words: str) -> str:
        return printable(f"`cd {shlex.quote(cwd)} && {words}`" if os.path.isabs(cwd) else f"`{words}`")

    if found:
        blanks = f", with each {resume.MASK} filled in" if any(word.private for word in found.words) else ""
        return f"To resume it by hand{blanks}: {command(found.cwd, found.shown)}"
    if not (opener := program.command_line.resume_words[:1]):
        return ""
    bare = shlex.join([program.executable, *opener, agent.conversation or "ID"])
    needs = "its flags and any wrapper" if agent.conversation else "its conversation's ID and its flags"
    return f"To resume it by hand, add {needs} to: {command(agent.cwd, bare)}"


def opening_words(agent: Agent, known: Launch) -> list[str]:
    """A conversation that never had a prompt has no transcript to resume, and may be a fork of another."""
    rules = rules_of(agent)
    if not is_unwritten(agent, known):
        return [rules.reopen, agent.conversation]
    fork = [rules.reopen, known.forked_from, rules.fork] if known.forked_from else []
    return [*fork, rules.begin, agent.conversation]


def is_unwritten(agent: Agent, known: Launch) -> bool:
    was_never_seen = rules_of(agent).begin and known.transcript_seen != agent.conversation
    return bool(was_never_seen) and not os.path.exists(transcript_of(agent))


def transcript_of(agent: Agent) -> str:
    """By its id if the program allows, since the path on record may be one inside a sandbox."""
    rules = program_of(agent.harness).records
    if rules and rules.transcript_of and not os.path.exists(agent.transcript):
        return rules.transcript_of(agent.config_dir, agent.cwd, agent.conversation)
    return agent.transcript


def recorded_mode(agent: Agent) -> Mode:
    """Raises UnknownRecordError, or OSError."""
    return own_records.recorded_mode(agent, read_in(agent.config_dir, lambda: transcript_of(agent)))


def settled(found: Reopening, agent: Agent, known: Launch, read_help: Callable[[], str]) -> Reopening:
    """Without the prompt that may follow a flag that we do not know. Raises UnclearLaunchError."""
    rules = rules_of(agent)
    takes_prompt = rules.syntax.operands.fate is resume.FlagFate.DROP and not known.restored

    def settle(each: Option) -> Option:
        if not (takes_prompt and each.is_uncertain):
            return each
        prompt = None if any(word.is_lost for word in each.words) else own_records.first_prompt(agent)
        if certain := resume.settled(each, prompt, read_help):
            return certain
        raise resume.UnclearLaunchError(
            f"neither its --help nor its transcript tells whether a value or a prompt follows {each.name}"
        )

    return found._replace(options=list(map(settle, found.options)))


def _last_mode(ended: WatchedAgent, rules: ResumeRules) -> tuple[Mode, str]:
    agent = ended.agent
    try:
        recorded = recorded_mode(agent)
    except (OSError, UnknownRecordError) as error:
        why = cause_of(error) if isinstance(error, OSError) else error
        return Mode(), f"its last mode cannot be told, since its transcript cannot be read ({why})"
    # The monitor goes down with the machine, and so has watched until that end.
    watched = not ended.unattended and (not agent.ended_unseen or ended.status.cause is StateCause.REBOOT)
    evidence = ModeEvidence(recorded, agent.mode, agent.mode_left, watched, agent.typed_at)
    return modes.last_mode(evidence, rules.modes)


def _from_worktree(word: str, known: Launch) -> str:
    """A relative path was given from the folder that the agent then left."""
    flag, equals, value = word.rpartition("=") if word.startswith("--") else ("", "", word)
    is_relative = re.search(r"[./]", value) and launch.is_path(value, known.cwd)
    return f"{flag}{equals}{os.path.normpath(os.path.join(known.cwd, value))}" if is_relative else word
