"""Restoring Copilot CLI.

A person changes its mode with Shift-Tab, and its approvals with `/permissions` or `/allow-all`. Its footer
and its transcript show both, and a session takes them up again, with its model, when it resumes.
"""

import os
import re

from fm_guardian.agents import transcripts
from fm_guardian.agents.modes import Mode, ModeRules
from fm_guardian.agents.resume import NAME, FlagFate, FlagValues, Option, Syntax, flags, option, without
from fm_guardian.agents.resuming.rules import ResumeRules
from fm_guardian.agents.transcripts import timestamp
from fm_guardian.host import files

_ORDER = ("plan", "interactive", "interactive allow-all", "autopilot allow-all")
_SHOWN = {"Manual Approval": "", "Allow All": " allow-all"}
_RECORDED = {"off": "", "on": " allow-all"}
_GRANTS = ("--allow-all-tools", "--allow-all-paths", "--allow-all-urls", "--allow-tool", "--allow-url")
_WITHDRAWAL = r"/(reset-allowed-tools|permissions|(allow-all|yolo) +(?!on|show))"
_RULE = r"[\w-]{1,30}(\([a-z]{1,12}( [a-z-]{1,12})?(:\*)?\))?"  # anything more may be a secret
_RULES = rf"{_RULE}(, ?{_RULE})*"

SYNTAX = Syntax(
    {
        **flags(
            "--allow-all --yolo --allow-all-tools --allow-all-paths --allow-all-urls --autopilot --plan"
            " --assisted-approval --disallow-temp-dir --banner --screen-reader --plain-diff --experimental"
            " --disable-client-telemetry --disable-builtin-mcps --enable-all-github-mcp-tools --remote"
            " --allow-all-mcp-server-instructions --remote-export --no-custom-instructions --no-auto-update"
            " --no-ask-user --no-color --no-experimental --no-bash-env --no-mouse --no-remote"
            " --no-remote-export",
            FlagValues.NONE,
        ),
        **flags(
            "--model --reasoning-effort --context --auto-tier --agent --mode --log-level --stream"
            " --disable-mcp-server --enable-mcp-server --add-github-mcp-toolset --add-github-mcp-tool"
            " --max-autopilot-continues --max-ai-credits",
            FlagValues.ONE,
            public=NAME,
        ),
        **flags("-C --log-dir --plugin-dir --additional-mcp-config --mcp-github-auth", FlagValues.ONE),
        **flags("--bash-env --mouse", FlagValues.OPTIONAL, public=NAME),
        **flags("--deny-url --secret-env-vars", FlagValues.MANY, public=NAME),
        **flags("--deny-tool --available-tools --excluded-tools", FlagValues.MANY, public=_RULES),
        **flags("--allow-tool --allow-url", FlagValues.MANY, FlagFate.SPARE, public=_RULES),
        **flags("--add-dir", FlagValues.ONE, FlagFate.SPARE),
        **flags("--continue --fleet", FlagValues.NONE, FlagFate.DROP),
        **flags("-i --interactive -n --name --session-id", FlagValues.ONE, FlagFate.DROP),
        **flags("-r --resume", FlagValues.OPTIONAL, FlagFate.DROP),
        **flags("-w --worktree", FlagValues.OPTIONAL, FlagFate.WORKTREE),
        **flags("--connect", FlagValues.OPTIONAL, FlagFate.REFUSE),
    }
)


def _apply(options: list[Option], mode: Mode) -> list[Option]:
    name, _, approvals = mode.permissions.partition(" ")
    replaced = {"--mode", "--plan", "--autopilot", "--allow-all", "--yolo", "--assisted-approval"}
    replaced.update(_GRANTS if mode.permissions == _ORDER[0] else mode.withdrawn)
    given = [option("--mode", name), *([option("--allow-all")] if approvals else [])]
    if mode.model:
        replaced.add("--model")
        given.append(option("--model", mode.model))
    return [*without(options, replaced), *given]


def _on_screen(rows: list[str], composer: range | None) -> Mode:
    footer = "\n".join(rows[composer.stop if composer else 0 :])
    found = re.findall(r"(?m)^ (?:← [\w ]+ · )?(Interactive|Plan|Autopilot) · (\w[\w ]*?) ·", footer)
    return Mode(found[-1][0].lower() + _SHOWN.get(found[-1][1], " other")) if found else Mode()


def _in_transcript(path: str, started_at: float) -> Mode:
    """The changes before a resume count too, since they last."""

    def last(kind: str, field: str, default: str) -> tuple[str, float]:
        for record in transcripts.newest_with(path, f'"{kind}"'):
            if record["type"] == kind and "agentId" not in record:
                return str(record["data"][field]), timestamp(record)
        return default, 0

    name, named_at = last("session.mode_changed", "newMode", "interactive")
    approvals, approved_at = last("session.permissions_changed", "allowAllPermissionMode", "off")
    model, chosen_at = last("session.model_change", "newModel", "")
    return Mode(
        re.sub(r"\W", "", name)[:30] + _RECORDED.get(approvals, " other"),
        model if chosen_at >= started_at and re.fullmatch(NAME, model) else "",
        at=max(named_at, approved_at),
        withdrawn=_GRANTS if approved_at > started_at and approvals == "off" else _withdrawn(path),
    )


def _withdrawn(transcript: str) -> tuple[str, ...]:
    """A command can take back what a flag granted, and leave no record but in the history of all sessions."""
    folder = os.path.normpath(f"{transcript}/../../..")
    history = transcripts.parse(files.read_bytes(f"{folder}/command-history-state.json") or b"{}")
    return _GRANTS if any(re.match(_WITHDRAWAL, each) for each in history.get("commandHistory", ())) else ()


RESUME = ResumeRules(
    reopen="--resume",
    begin="--session-id",
    syntax=SYNTAX,
    modes=ModeRules(
        _ORDER, _apply, others="plan allow-all|autopilot", on_screen=_on_screen, in_transcript=_in_transcript
    ),
    variable_prefixes=("COPILOT_",),
    granting_variables=("COPILOT_ALLOW_ALL",),
    public_variables="COPILOT_(HOME|MODEL|OFFLINE|AUTO_UPDATE|PROVIDER_TYPE)",
)
