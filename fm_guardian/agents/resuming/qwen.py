"""Restoring Qwen Code.

A person changes its mode with Shift-Tab or `/approval-mode`, and only its screen shows that. Without
`--approval-mode` it resumes in auto mode.
"""

import functools
import re

from fm_guardian.agents.modes import Mode, ModeRules
from fm_guardian.agents.resume import NAME, FlagFate, FlagRule, FlagValues, Syntax, flags
from fm_guardian.agents.resuming import gemini
from fm_guardian.agents.resuming.rules import ResumeRules

# As the screen names them, narrowest first, and as the flag does.
_MODES = {
    "plan": "plan",
    "Ask permissions": "default",
    "auto-accept edits": "auto-edit",
    "Auto": "auto",
    "YOLO": "yolo",
}
_INDICATOR = r"(?m)(?:^  |· )(?:⏸ )?(\w[\w -]+?)(?: mode)?(?: \(|(?: m?o?d?e?)?…$)"
_MODEL = r"➜ [^·\n]+ · (?:git:\(.*?\) · )?(?!git:)([^·…\n]+?)(?: ·|  |\n)"

SYNTAX = Syntax(
    {
        **gemini.SYNTAX.flags,
        **flags(
            "--bare --safe-mode --insecure --chat-recording --experimental-lsp --openai-logging --telemetry",
            FlagValues.BOOLEAN,
        ),
        **flags("--auth-type --output-style --channel --sandbox-image", FlagValues.ONE, public=NAME),
        **flags(
            "--proxy --system-prompt --append-system-prompt --mcp-config --openai-api-key --openai-base-url"
            " --openai-logging-dir --json-file --max-session-turns --max-tool-calls --max-subagent-depth",
            FlagValues.ONE,
        ),
        **flags(
            "--fallback-model --allowed-mcp-server-names -e --extensions --core-tools --exclude-tools"
            " --disabled-slash-commands",
            FlagValues.MANY,
            public=NAME,
        ),
        "--allowed-tools": gemini.SYNTAX.flags["--allowed-tools"]._replace(values=FlagValues.MANY),
        **flags("--include-directories --add-dir", FlagValues.MANY, FlagFate.SPARE),
        **flags("-c --continue --fork-session", FlagValues.BOOLEAN, FlagFate.DROP),
        **flags("--json-fd --input-file", FlagValues.ONE, FlagFate.REFUSE),
    },
    operands=FlagRule(FlagValues.NONE, FlagFate.REFUSE),  # a bare prompt makes it a headless run
)


def _on_screen(rows: list[str], composer: range | None) -> Mode:
    """A narrow footer cuts the mode's name short. One that hides it must not let the last one stand."""
    floor = max((at for at, row in enumerate(rows) if row.startswith("──")), default=len(rows))
    footer = "\n".join([*rows[floor:], ""])
    shown = re.findall(_INDICATOR, footer)
    named = [name for start in shown for name in _MODES if name.startswith(start)]
    model = re.search(_MODEL, footer)
    return Mode(named[0] if len(named) == 1 else "hidden" if composer else "", model[1] if model else "")


RESUME = ResumeRules(
    reopen="--resume",
    syntax=SYNTAX,
    modes=ModeRules(tuple(_MODES), functools.partial(gemini.with_approval, _MODES), on_screen=_on_screen),
    begin="--session-id",
    fork="--fork-session",
    moving_variable="QWEN_RUNTIME_DIR",
    variable_prefixes=("QWEN_", "OPENAI_", "DASHSCOPE_"),
    public_variables="QWEN_(HOME|RUNTIME_DIR|MODEL|SANDBOX)|OPENAI_MODEL",
)
