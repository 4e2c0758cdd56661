"""The description of one agent program. Only its name, executable and screen profile are required."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.agents.loops import StepsOf, Trail
from fm_guardian.agents.resuming.rules import ResumeRules
from fm_guardian.agents.screen_view import ScreenDialog, ScreenView
from fm_guardian.agents.states import AgentStatus, StateCause, TerminalMark
from fm_guardian.agents.transcripts import Conversation, JsonObject, Usage, newest_first
from fm_guardian.panes.profiles import Profile


class SupervisionModel(StrEnum):
    """How an agent keeps firstmate's watcher running."""

    PERSISTENT = "persistent"
    AUTOARM = "autoarm"
    EXTENSION = "extension"


class CommandLine(NamedTuple):
    helper_commands: tuple[str, ...] = ()  # subcommands that start no agent
    helper_flags: tuple[str, ...] = ()
    run_commands: tuple[str, ...] = ()  # subcommands that start a headless run
    run_flags: tuple[str, ...] = ()
    prompt_runs: bool = False  # a prompt with no flag before it starts a headless run
    composer_flags: tuple[str, ...] = ()  # unless it has one of these
    daemon_command: str | None = None  # the helper command of a daemon that all its agents share
    value_flags: tuple[str, ...] = ()  # their value could be taken for a subcommand
    resume_words: tuple[str, ...] = ()  # a conversation's id follows one of these; the first resumes it
    fork_flags: tuple[str, ...] = ()  # with these, that id is not the conversation that it is in
    folder_flags: tuple[str, ...] = ()  # name the folder that it works in, while its process stays in another


class ScreenRules(NamedTuple):
    last_stop: Callable[[ScreenView], AgentStatus | None] | None = (
        None  # the limit or error above its composer
    )
    limit_menu: Callable[[ScreenView, ScreenDialog], AgentStatus | None] | None = None
    closes_limit_menu: str = ""  # finds, in that menu, the key that closes it and chooses nothing
    dialogs: Mapping[StateCause, str] = {}  # a pattern in each kind of dialog; the first match wins
    disconnected: str = ""  # a busy row which says that no turn can run
    asking_title: str = ""
    working_title: str = ""
    own_title: str = ""  # any title of its own, if it clears that when it quits
    conversation_title: str = ""  # for a program with no records: a title that names its conversation
    titles_late: bool = False  # a conversation may have no title for whole turns
    marks: tuple[TerminalMark, ...] = ()


class PidFile(NamedTuple):
    """What a running agent says of itself."""

    start_ticks: int
    conversation: str
    cwd: str
    status: AgentStatus | None  # None for a status that says nothing of the turn
    job: str = ""  # its id, if its program's daemon runs it


class Claim(NamedTuple):
    """The conversation that a process shows to be its own, by a file that it holds open."""

    conversation: Conversation  # its id is empty if it is in none yet
    lock: str = ""  # a file that a quit removes, and a crash leaves


class RecordRules(NamedTuple):
    """Each function may raise OSError, or any of `transcripts.MALFORMED`."""

    config_dir: Callable[[Mapping[str, str]], str]  # from the agent's environment, in which HOME is set
    # From records, newest first, and the agent's zone. None if no turn has begun.
    read_transcript: Callable[[Iterator[JsonObject], str], AgentStatus | None]
    transcript_of: Callable[[str, str, str], str] | None = (
        None  # from the config folder, its folder and an id
    )
    # Those of a folder that were written since a time, from the config folder, that folder and the time.
    conversations: Callable[[str, str, float], list[Conversation]] | None = None
    is_prompt: Callable[[JsonObject], bool] | None = None  # whether a record is the start of a turn
    name_in_title: Callable[[str, str], str | None] | None = None  # from the title and its folder
    pid_files: str = ""  # the folder of its PID.json files, within the config folder
    read_pid_file: Callable[[JsonObject], PidFile] | None = None
    # For a program with no PID.json, from the config folder and a pid. None if that process shows nothing.
    claim: Callable[[str, int], Claim | None] | None = None
    claims: str = ""  # the folder, within the config folder, that is written when a claim changes
    load: Callable[[str], Iterator[JsonObject]] = newest_first  # a transcript's records, from its path
    # From a transcript's path, a file beside it that `load` reads too. It outlives the agent.
    status_file: Callable[[str], str] | None = None
    transcripts: Callable[[str, str], str] | None = (
        None  # the folder in which its next transcript will appear
    )
    conversation_variables: tuple[
        str, ...
    ] = ()  # name the conversation to commands that a daemon runs for it
    # The folder of its subagents' transcripts, by its own transcript's {folder} and its {conversation}.
    # It is watched for a program with no pid file, where nothing else tells that a subagent asks.
    subagents: str = ""
    steps: StepsOf | None = None  # the calls and results in a record, by which a loop is found


class TokenRules(NamedTuple):
    """It has `read` or `since`. The functions may raise as those of `RecordRules`."""

    mark: bytes = b""  # only lines with this are parsed
    read: Callable[[JsonObject], Usage | None] | None = None
    # For a file that is not appended to: the replies after a time, in order, from its path and an id.
    since: Callable[[str, str, float], Iterable[Usage]] | None = None
    # Its subagents' transcripts that were written since a time, from its config folder, transcript and id.
    subagents: Callable[[str, str, str, float], Iterable[str]] = lambda *_: ()
    has_cache_writes: bool = True


class RunRecord(NamedTuple):
    cwd: str
    was_interrupted: bool = False
    may_be_a_persons: bool = False  # a run began the conversation, and anybody may have resumed it


class JobRules(NamedTuple):
    """Each takes the config folder and the job's id."""

    needs: Callable[[str, str], str | None]  # what it is blocked on; None if it is not
    attach: Callable[[str, str], str]  # the command that shows it


class RunRules(NamedTuple):
    """How a headless run is found by its transcript. The functions may raise as those of `RecordRules`."""

    folder: str  # of all transcripts, within the config folder
    depth: int  # the folders between that and a transcript
    read: Callable[[str], RunRecord | None]  # from a transcript's path; None unless a run wrote its last turn
    jobs: JobRules | None = None


class AnswerRules(NamedTuple):
    # Its module in `answering`, which has a `dialogs.DialogReader`. It is imported once an agent asks.
    module: str = ""
    escapes: int = 0  # how many interrupt a turn; 0 if that is not known
    has_daemon: bool = False  # its module is also a `dialogs.Daemon`, which needs no pane


class NameProof(NamedTuple):
    """What tells an agent from other programs of its name. Any one of these is enough."""

    path: str = ""  # a pattern in the real path of its executable or script
    holds: str = ""  # a pattern in the path of a file that it has open
    text: bytes = b""  # near either end of its executable or script


class AgentProgram(NamedTuple):
    name: str  # its harness name, in records and in our output
    executable: str
    profile: Profile
    other_names: str = ""  # a pattern for what else its process, script or install folder is called
    package: str = ""  # the folder that its script is installed in, which may be `@scope/name`
    marks: tuple[bytes, ...] = ()  # any of these near an end of a large binary proves it, whatever its name
    tool_names: tuple[str, ...] = ()  # started under one of these, its binary is an ordinary tool
    name_proof: NameProof | None = None  # for a name that other programs have too
    supervision: SupervisionModel = SupervisionModel.PERSISTENT
    strips_mark: bool = False  # it removes U+2063 from what is pasted
    command_line: CommandLine = CommandLine()
    screen: ScreenRules = ScreenRules()
    records: RecordRules | None = None
    runs: RunRules | None = None
    tokens: TokenRules | None = None
    # For a program with no records, from its pid: the conversation that its log last named, with that log
    # as its path; and what the log says of its last turn, as `read_transcript` would.
    logged_conversation: Callable[[int], Conversation | None] | None = None
    logged_turn: Callable[[int], AgentStatus | None] | None = None
    # Its calls since the last look, from the files that it has open, its conversation and its turn's start.
    logged_calls: Callable[[set[str], str, float, Trail], Trail] | None = None
    resume: ResumeRules | None = None  # without these it is never restored
    answers: AnswerRules = AnswerRules()
    records_prompts: bool = True  # its records, log or daemon tell when it asks, so that takes no screen

    @property
    def is_only_a_name(self) -> bool:
        """Whether nothing tells us that its turn has ended."""
        return not (self.records or self.logged_conversation or self.screen.last_stop)
