"""Restoring Claude Code.

A person changes its mode with Shift-Tab or `/plan`, which only the screen shows until the next prompt; its
model with `/model`, `/effort` or Alt-P; and takes back a flag's grant in `/permissions`. What they add in
`/permissions` or `/sandbox` goes into its settings, and so lasts by itself.
"""

import os
import re
from collections.abc import Iterator

from fm_guardian.agents import transcripts
from fm_guardian.agents.modes import Mode, ModeRules
from fm_guardian.agents.resume import (
    NAME,
    FlagFate,
    FlagValues,
    Option,
    Syntax,
    flags,
    option,
    value_of,
    without,
)
from fm_guardian.agents.resuming.rules import ResumeRules
from fm_guardian.agents.transcripts import JsonObject, timestamp

# As the screen names them, narrowest first, and as the flag and the transcript do.
_MODES = {
    "plan": "plan",
    "don't ask": "dontAsk",
    "manual": "default",
    "accept edits": "acceptEdits",
    "auto": "auto",
    "bypass permissions": "bypassPermissions",
}
_BYPASS, _ALLOW_BYPASS = "--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"
_WITHDRAWALS = {
    "Deleted allow rule": ("--allowedTools", "--allowed-tools"),
    "Removed directory": ("--add-dir",),
}
_OUTPUT = "<local-command-stdout>"
# A tool, or a tool with a command and no argument. Anything more may be a secret.
_COMMAND = r"(git|gh|npm|npm run|pnpm|yarn|cargo|go|make|docker|kubectl|terraform|uv|pip) [a-z-]{1,12}|rm -rf"
_RULE = rf"([A-Z][A-Za-z]*|mcp__[\w*-]+|default)(\(({_COMMAND}|[a-z]{{1,12}})[ :/]\*\*?\))?"
_RULES = rf"{_RULE}([, ]+{_RULE})*"

SYNTAX = Syntax(
    {
        **flags(
            f"{_BYPASS} {_ALLOW_BYPASS} --allow-account-switch --ax-screen-reader --bare --brief --chrome"
            " --no-chrome --disable-slash-commands --exclude-dynamic-system-prompt-sections --ide"
            " --restricted --safe-mode --strict-mcp-config --verbose --debug-to-stderr"
            " --include-unsupported-models --forward-subagent-text --include-hook-events"
            " --include-partial-messages --replay-user-messages",
            FlagValues.NONE,
        ),
        **flags(
            "--advisor --agent --autocompact --effort --fallback-model --input-format --max-budget-usd"
            " --max-thinking-tokens --max-turns --model --output-format --permission-mode"
            " --permission-prompts --proactivity --setting-sources --system-prompt-snapshot --task-budget"
            " --teammate-mode --thinking --thinking-display",
            FlagValues.ONE,
            public=NAME,
        ),
        **flags(
            "--agents --append-subagent-system-prompt --append-system-prompt --append-system-prompt-file"
            " --json-schema --managed-settings --plan-mode-instructions --plugin-dir --plugin-url"
            " --system-prompt --system-prompt-file",
            FlagValues.ONE,
        ),
        **flags("--settings", FlagValues.ONE, public=r"[\w./~-]+\.json"),
        **flags("--mcp-config", FlagValues.MANY, public=r"[\w./~-]+\.json"),
        **flags("--betas --channels --dangerously-load-development-channels", FlagValues.MANY, public=NAME),
        **flags("--disallowedTools --disallowed-tools --tools", FlagValues.MANY, public=_RULES),
        **flags("--prompt-suggestions", FlagValues.OPTIONAL, public=NAME),
        **flags("--add-dir --allowedTools --allowed-tools", FlagValues.MANY, FlagFate.SPARE, public=_RULES),
        **flags(
            "-n --name --debug-file --remote-control-session-name-prefix", FlagValues.ONE, FlagFate.SPARE
        ),
        **flags("-d --debug --remote-control --rc", FlagValues.OPTIONAL, FlagFate.SPARE),
        **flags("-c --continue --fork-session --tmux", FlagValues.NONE, FlagFate.DROP),
        **flags("--session-id --prefill", FlagValues.ONE, FlagFate.DROP),
        **flags("-r --resume --from-pr --teleport", FlagValues.OPTIONAL, FlagFate.DROP),
        **flags("--file", FlagValues.MANY, FlagFate.DROP),
        **flags("-w --worktree", FlagValues.OPTIONAL, FlagFate.WORKTREE),
        **flags("--bg --background --desktop --no-session-persistence", FlagValues.NONE, FlagFate.REFUSE),
        **flags("--cloud --remote --environment", FlagValues.OPTIONAL, FlagFate.REFUSE),
    }
)


def _apply(options: list[Option], mode: Mode) -> list[Option]:
    # Once bypass is available at all, plan mode runs commands unasked.
    replaced = {"--permission-mode", _BYPASS, *mode.withdrawn}
    if mode.permissions == "plan":
        replaced.add(_ALLOW_BYPASS)
    given = [option("--permission-mode", _MODES[mode.permissions])]
    if mode.permissions == "bypass permissions":
        given = [option(_BYPASS)]
    chosen = mode.model or value_of(options, "--model") or mode.default_model
    if chosen and mode.asked_model and not _stands_for(chosen, mode.asked_model):  # Alt-P writes no record
        chosen = mode.asked_model
    for flag, value in (("--model", chosen), ("--effort", mode.effort)):
        if value and value != value_of(options, flag):
            replaced.add(flag)
            given.append(option(flag, value))
    return [*without(options, replaced), *given]


def _stands_for(chosen: str, asked: str) -> bool:
    """Whether that choice can lead to a request for that model. Two of them plan with a larger one."""
    names = {"opusplan": "opus|sonnet", "haiku": "haiku|sonnet", "default": "."}
    alias = chosen.partition("[")[0].lower()
    return re.search(names.get(alias, re.escape(alias)), asked.lower()) is not None


def _on_screen(rows: list[str], composer: range | None) -> Mode:
    footer = "\n".join(rows[composer.stop if composer else 0 :])
    named = re.findall(r"(?m)^  (?:-- [A-Z]+ -- )?(?:⏵⏵|⏸) ([\w' ]{1,30}?)(?: mode)? on\b", footer)
    if not named and re.search(r"(?m)^  \? for shortcuts", footer):  # older versions do not name this one
        named = ["manual"]
    newest = [row for row in rows[: composer.start if composer else 0] if re.match(r"[^\s─]", row)][-1:]
    picked = re.match(rf"∷ Model set to ({NAME}) \(", "".join(newest))
    return Mode(named[-1] if named else "", picked[1] if picked else "")


def _in_transcript(path: str, started_at: float) -> Mode:
    def newest(*marks: str) -> Iterator[JsonObject]:
        for record in transcripts.newest_with(path, *marks):
            if "timestamp" in record and not record.get("isSidechain"):
                if timestamp(record) < started_at:
                    return
                yield record

    dated = (
        (name, timestamp(each)) for each in newest("permissionMode", "plan_mode") if (name := _mode_of(each))
    )
    permissions, at = next(dated, ("", 0.0))
    requests = (
        (name, timestamp(each)) for each in newest("api-request", "requestedModel") if (name := _asked(each))
    )
    asked, asked_at = next(requests, ("", 0.0))
    mode = Mode(permissions, at=at, asked_model=asked)
    for record in newest(_OUTPUT):
        output = record.get("message", {}).get("content") or record.get("content")
        if isinstance(output, str) and output.startswith(_OUTPUT):
            mode = _with_command(mode, re.sub(r"\x1b\[[\d;]*m|`", "", output), timestamp(record) > asked_at)
    return mode


def _mode_of(record: JsonObject) -> str:
    """A prompt has the mode. A turn that is put into plan mode meanwhile gets a reminder of that."""
    if record.get("type") == "attachment":
        return "plan" if record["attachment"].get("type") == "plan_mode" else ""
    name = str(record.get("permissionMode", "")) if record.get("type") == "user" else ""
    return next((shown for shown, each in _MODES.items() if each == name), re.sub(r"\W", "", name)[:30])


def _asked(record: JsonObject) -> str:
    is_own = record.get("type") == "api-request" and record.get("querySource") == "repl_main_thread"
    name = record["params"].get("model") if is_own else record.get("requestedModel")
    return name if isinstance(name, str) and re.fullmatch(rf"\w{NAME}", name) else ""


def _with_command(mode: Mode, output: str, is_after_request: bool) -> Mode:
    """Add what a slash command's output tells. They come newest first, so a value that is set stays."""
    model = re.match(rf"{_OUTPUT}Set model to (\w{NAME})", output)
    if model and not mode.model:
        # The menu's labels, such as `Opus 5.6 (1M context)`, start with the alias.
        alias = model[1].lower() if re.fullmatch("[A-Z][a-z]+", model[1]) else model[1]
        alias += "[1m]" if "1M context" in output else ""
        if "(default)" in output or "plan mode" in output.lower():
            alias = "default" if "(default)" in output else "opusplan"
        mode = mode._replace(model=alias, asked_model="" if is_after_request else mode.asked_model)
    effort = re.search(r"Set effort level to (low|medium|high|xhigh|max)\b|with (\w+) effort", output)
    taken_back = (name for words, names in _WITHDRAWALS.items() if words in output for name in names)
    return mode._replace(
        effort=mode.effort or (effort[1] or effort[2] if effort else ""),
        withdrawn=tuple(sorted({*mode.withdrawn, *taken_back})),
    )


def _first_prompt(path: str, started_at: float) -> str | None:
    """A prompt makes the transcript. One older than the agent, or begun by `/clear`, is not its first."""
    if not os.path.exists(path):
        return ""
    first = next((each for each in transcripts.oldest_first(path) if each.get("type") == "user"), None)
    text = first["message"]["content"] if first and timestamp(first) >= started_at else None
    return text if isinstance(text, str) and not text.startswith("<") else None


RESUME = ResumeRules(
    reopen="--resume",
    begin="--session-id",
    fork="--fork-session",
    syntax=SYNTAX,
    modes=ModeRules(tuple(_MODES), _apply, on_screen=_on_screen, in_transcript=_in_transcript),
    first_prompt=_first_prompt,
    model_variable="ANTHROPIC_MODEL",
    variable_prefixes=("ANTHROPIC_", "CLAUDE_"),
    public_variables=(
        r"CLAUDE_CONFIG_DIR|CLAUDE_CODE_(DISABLE|ENABLE|USE|MAX|EXPERIMENTAL)_\w+|ANTHROPIC_(\w+_)?MODEL"
        r"|MAX_THINKING_TOKENS"
    ),
)
