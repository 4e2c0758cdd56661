"""Restoring Cline.

A person changes its mode with Tab, and its auto-approval with Shift-Tab. Only its screen shows them for one
agent. Both are always given again: without a flag it takes the last choice made in any Cline, or
approves everything.
"""

import re

from fm_guardian.agents.modes import Mode, ModeRules
from fm_guardian.agents.resume import NAME, FlagFate, FlagValues, Option, Syntax, flags, option, without
from fm_guardian.agents.resuming.rules import ResumeRules

_YOLO = ("-y", "--yolo")

SYNTAX = Syntax(
    {
        **flags("-p --plan --act -y --yolo -v --verbose", FlagValues.NONE),
        **flags(
            "--auto-approve --compaction -P --provider -m --model --retries -t --timeout",
            FlagValues.ONE,
            public=NAME,
        ),
        **flags("--thinking", FlagValues.OPTIONAL, public="none|low|medium|high|xhigh"),
        **flags("-c --cwd -k --key -s --system --config --data-dir --hooks-dir", FlagValues.ONE),
        **flags("-i --tui", FlagValues.NONE, FlagFate.DROP),
        **flags("--id", FlagValues.ONE, FlagFate.DROP),
        **flags("--worktree", FlagValues.NONE, FlagFate.WORKTREE),
    }
)


def _apply(options: list[Option], mode: Mode) -> list[Option]:
    name, _, approves = mode.permissions.partition(" ")
    if any(each.name in _YOLO for each in options):  # it has fewer tools than `--auto-approve` gives
        if mode.permissions == "act auto":
            return options
        approves = ""
    kept = without(options, ("-p", "--plan", "--act", "--auto-approve", *_YOLO))
    return [*kept, option(f"--{name}"), option("--auto-approve", "true" if approves else "false")]


def _on_screen(rows: list[str], composer: range | None) -> Mode:
    footer = "\n".join(rows[composer.stop if composer else 0 :])
    names = re.findall(r"(● Plan ○|○ Plan ●) Act", footer)
    approves = re.findall(r"(?m)^ +(?:\W\W )?Auto-approve all (enabled|disabled)", footer)
    if not (names and approves):  # they can then change unseen, so the last that we saw must not stand
        return Mode("hidden" if composer else "")
    return Mode(("plan" if names[-1][0] == "●" else "act") + (" auto" if approves[-1] == "enabled" else ""))


RESUME = ResumeRules(
    reopen="--id",
    syntax=SYNTAX,
    modes=ModeRules(("plan", "act", "act auto"), _apply, others="plan auto", on_screen=_on_screen),
    variable_prefixes=("CLINE_",),
    public_variables=r"CLINE_(DIR|DATA_DIR|DISABLE_\w+|TELEMETRY_DISABLED)",
)
