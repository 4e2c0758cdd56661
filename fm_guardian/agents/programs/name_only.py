"""The programs that we can only recognise. What is said of their screens is from descriptions alone."""

from fm_guardian.agents.program import AgentProgram, CommandLine, NameProof, SupervisionModel
from fm_guardian.panes.profiles import UNCAPTURED

_UNSEEN = UNCAPTURED._replace(generic=True)  # the registry gives it every known screen pattern


def _words(helpers: str, runs: str, values: str = "") -> CommandLine:
    """From the subcommands and flags that start no agent or a headless run, and the flags with a value."""

    def only(words: str, *, flags: bool) -> tuple[str, ...]:
        return tuple(word for word in words.split() if word.startswith("-") == flags)

    return CommandLine(
        helper_commands=only(f"{helpers} help", flags=False),
        helper_flags=only(f"{helpers} -h --help --version", flags=True),
        run_commands=only(runs, flags=False),
        run_flags=only(runs, flags=True),
        value_flags=tuple(values.split()),
    )


# fmt: off
PROGRAMS = (
    AgentProgram("agy", "agy", UNCAPTURED._replace(busy_text=r"esc to cancel"),
        supervision=SupervisionModel.AUTOARM),
    AgentProgram("aider", "aider", _UNSEEN, command_line=_words(
        "--list-models --models --just-check-update --upgrade --update --install-main-branch --gui --browser "
        "--shell-completions --show-repo-map --show-prompts --apply --exit",
        "-m --msg --message -f --message-file --commit --lint --test")),
    AgentProgram("amp", "amp", _UNSEEN, marks=(b"/$bunfs/root/amp-linux-",),
        name_proof=NameProof(path=r"/@ampcode/|/@sourcegraph/amp/|/\.amp/bin/"), command_line=_words(
        "version login logout orb orb-spawner portal net runner clone git-setup files top report-bug tools "
        "plugins skill permissions mcp config domains projects apps oauth-clients secrets svc usage update "
        "completions -V -v --no-tui", "-x --execute -ox --orb-execute", "-m --mode -l --label --title")),
    AgentProgram("auggie", "auggie", _UNSEEN, package="@augmentcode/auggie", command_line=_words(
        "login logout token model account context upgrade mcp tools --mcp --acp", "-p --print",
        "-i --instruction -m --model -w --workspace-root")),
    AgentProgram("cn", "cn", _UNSEEN, package="@continuedev/cli",
        name_proof=NameProof(path="/@continuedev/cli/"),
        command_line=_words("login logout serve checks -v", "review -p --print", "--config --agent --rule")),
    AgentProgram("crush", "crush", _UNSEEN, package="@charmland/crush",
        name_proof=NameProof(path="/@charmland/crush/", holds=r"/crush\.db$"), command_line=_words(
        "completion dirs login logout logs models projects schema server session stats update-providers -v",
        "run", "-c --cwd -D --data-dir")),
    AgentProgram("cursor", "cursor-agent",
        UNCAPTURED._replace(busy_text=r"ctrl\+c to stop", parks_cursor=True),
        supervision=SupervisionModel.AUTOARM),
    AgentProgram("devin", "devin", UNCAPTURED._replace(busy_text=r"esc twice to interrupt")),
    AgentProgram("droid", "droid", _UNSEEN,
        name_proof=NameProof(path="/node_modules/droid/|/@factory/", text=b"---- Bun! ----"),
        command_line=_words("daemon search find update mcp plugin computer doctor -v", "exec", "--cwd")),
    AgentProgram("goose", "goose", _UNSEEN,
        name_proof=NameProof(holds=r"/goose/(sessions/sessions\.db$|logs/cli/)"), command_line=_words(
        "configure info doctor mcp acp serve web update recipe schedule completion -V", "run")),
    AgentProgram("grok", "grok", UNCAPTURED._replace(busy_text=r"Ctrl\+c:cancel"), other_names="grok-cli"),
    AgentProgram("kimi", "kimi", UNCAPTURED._replace(busy_text=r"^\s*[\U0001f311-\U0001f318]\s+·\s"),
        other_names="kimi[- ](cli|code)", package="@moonshot-ai/kimi-code", command_line=_words(
        "export provider session acp web server rc remote login logout doctor vis install-desktop migrate "
        "upgrade update -V", "-p --prompt", "-m --model --agent")),
    AgentProgram("kiro-cli", "kiro-cli", _UNSEEN, other_names="kiro-cli-chat", command_line=_words(
        "login logout whoami doctor settings update mcp acp -V", "--no-interactive", "--agent")),
    AgentProgram("muse", "muse", UNCAPTURED._replace(busy_text=r"esc to interrupt"),
        other_names="muse-bin(-.*)?"),
    AgentProgram("omp", "omp",
        UNCAPTURED._replace(shapes=(*UNCAPTURED.shapes, "separated"), busy_text=r"Working(\.\.\.|…)"),
        supervision=SupervisionModel.EXTENSION),
    AgentProgram("openhands", "openhands", _UNSEEN, command_line=_words(
        "acp serve web mcp cloud login logout view -v", "--headless", "-t --task -f --file")),
    AgentProgram("vibe", "vibe", _UNSEEN, other_names="vibe-rs",
        name_proof=NameProof(path="/vibe/_bin/|/mistral-vibe/", text=b"from vibe.cli."), command_line=_words(
        "mcp update --setup --check-upgrade -v", "-p --prompt --prompt-file", "--agent --workdir")),
)
# fmt: on
