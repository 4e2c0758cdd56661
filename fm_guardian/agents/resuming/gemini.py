"""Restoring Gemini CLI.

A person changes its mode with Shift-Tab, Ctrl-Y or `/plan`, and its model with `/model`.
Only its screen shows both.
"""

import re

from fm_guardian.agents import transcripts
from fm_guardian.agents.modes import Mode, ModeRules
from fm_guardian.agents.resume import NAME, FlagFate, FlagValues, Option, Syntax, flags, option, without
from fm_guardian.agents.resuming.rules import OWN_CONVERSATION_WITHIN, ResumeRules
from fm_guardian.agents.transcripts import timestamp

# As the screen names them, narrowest first, and as the flag does.
_MODES = {"plan": "plan", "manual": "default", "auto-accept edits": "auto_edit", "YOLO": "yolo"}
_KEY = r"(?:Shift|Ctrl|Alt)\+\S+"
_INDICATOR = rf"(?m)^ (?:(\w[\w -]{{0,28}}) {_KEY}|{_KEY} to accept edits)"
_ROWS_ABOVE = 3  # from the composer up to the mode's row

SYNTAX = Syntax(
    {
        **flags(
            "-d --debug --skip-trust -s --sandbox -y --yolo --screen-reader --raw-output"
            " --accept-raw-output-risk",
            FlagValues.BOOLEAN,
        ),
        **flags(
            "-m --model --approval-mode -o --output-format --allowed-mcp-server-names -e --extensions",
            FlagValues.ONE,
            public=NAME,
        ),
        **flags(
            "--policy --admin-policy --fake-responses --fake-responses-non-strict --record-responses",
            FlagValues.ONE,
        ),
        **flags("--allowed-tools", FlagValues.ONE, FlagFate.SPARE, public=r"[A-Za-z_,]+(\([a-z]{1,12}\))?"),
        **flags("--include-directories", FlagValues.ONE, FlagFate.SPARE),
        **flags("-i --prompt-interactive --session-id --session-file", FlagValues.ONE, FlagFate.DROP),
        **flags("-r --resume", FlagValues.OPTIONAL, FlagFate.DROP),
        **flags("-w --worktree", FlagValues.OPTIONAL, FlagFate.WORKTREE),
    }
)


def with_approval(values: dict[str, str], options: list[Option], mode: Mode) -> list[Option]:
    """`values` has the flag's word for each mode."""
    others = without(options, ("-y", "--yolo", "--approval-mode"))
    return [*others, option("--approval-mode", values[mode.permissions])]


def _apply(options: list[Option], mode: Mode) -> list[Option]:
    if mode.model:
        options = [*without(options, ("-m", "--model")), option("-m", mode.model)]
    return with_approval(_MODES, options, mode)


def _on_screen(rows: list[str], composer: range | None) -> Mode:
    above = rows[max(0, composer.start - _ROWS_ABOVE) : composer.start] if composer else rows
    named = [name or "manual" for name in re.findall(_INDICATOR, "\n".join(above))]
    footer = "\n".join(rows[composer.stop if composer else 0 :])
    models = re.findall(r"(?m)/model\b.*\n.*  ((?:gemini|gemma)-[\w.-]*\w(?= |$)|Auto\b)", footer)
    # A setting hides the row. The mode can then change unseen, so the last that we saw must not stand.
    hidden = "hidden" if composer else ""
    return Mode(named[-1] if named else hidden, models[-1].lower() if models else "")


def _first_prompt(path: str, started_at: float) -> str | None:
    records = transcripts.oldest_first(path)
    if abs(timestamp(next(records, {}), "startTime") - started_at) > OWN_CONVERSATION_WITHIN:
        return None
    for record in (each for each in records if each.get("type") == "user"):
        text = "".join(part.get("text", "") for part in record["content"])
        if not text.startswith("<session_context>"):
            return text
    return None


RESUME = ResumeRules(
    reopen="--resume",
    syntax=SYNTAX,
    modes=ModeRules(tuple(_MODES), _apply, on_screen=_on_screen),
    first_prompt=_first_prompt,
    loads_late=True,
    variable_prefixes=("GEMINI_", "GOOGLE_"),
    public_variables="GEMINI_(CLI_HOME|MODEL|SANDBOX)|GOOGLE_(CLOUD_(PROJECT|LOCATION)|GENAI_USE_VERTEXAI)",
)
