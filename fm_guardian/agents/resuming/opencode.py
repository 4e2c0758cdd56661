"""Restoring OpenCode.

A person changes its agent with Tab, and its model and auto-approval in the command menu. The composer shows
all three. A session comes back on the model of its last prompt, whatever `--model` says.
"""

import re

from fm_guardian.agents.modes import Mode, ModeRules
from fm_guardian.agents.resume import (
    NAME,
    FlagFate,
    FlagRule,
    FlagValues,
    Option,
    Syntax,
    flags,
    option,
    without,
)
from fm_guardian.agents.resuming.rules import ResumeRules

_MODE_ROW = r"(?m)┃  (\w[\w -]{0,30}?) +· (\S.{0,80}?)(?:  .*)?\n *╹▀"

SYNTAX = Syntax(
    {
        **flags("--print-logs --pure --mdns --auto --mini --no-replay", FlagValues.BOOLEAN),
        **flags(
            "--log-level --port --hostname --mdns-domain -m --model --agent --replay-limit -u --username",
            FlagValues.ONE,
            public=NAME,
        ),
        **flags("--dir -p --password", FlagValues.ONE),
        **flags("--cors", FlagValues.MANY, public=NAME),
        **flags("-c --continue --fork", FlagValues.BOOLEAN, FlagFate.DROP),
        **flags("-s --session --prompt", FlagValues.ONE, FlagFate.DROP),
    },
    operands=FlagRule(FlagValues.NONE, public="attach"),  # its folder, or `attach URL`
)


def _apply(options: list[Option], mode: Mode) -> list[Option]:
    if any(not each.name and each.words[0].text == "attach" for each in options):  # that takes neither flag
        return options
    agent = mode.permissions.removesuffix(" auto")
    auto = [option("--auto")] if agent != mode.permissions else []
    return [*without(options, ("--agent", "--auto")), option("--agent", agent), *auto]


def _on_screen(rows: list[str], composer: range | None) -> Mode:
    found = re.findall(_MODE_ROW, "\n".join(rows[composer.start if composer else 0 :]))
    return Mode(found[-1][0].lower(), found[-1][1]) if found else Mode()


RESUME = ResumeRules(
    reopen="--session",
    syntax=SYNTAX,
    # The user's own agents have any name.
    modes=ModeRules(("plan", "build", "build auto"), _apply, others=r"[\w -]+", on_screen=_on_screen),
    variable_prefixes=("OPENCODE_",),
    public_variables=r"OPENCODE_(DISABLE_\w+|CONFIG|CONFIG_DIR)",
)
