"""What a program's description must give for it to be restored."""

from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.agents.modes import Mode, ModeRules
from fm_guardian.agents.resume import Syntax

# Seconds from an agent's start in which a conversation that begins is the one that its launch began.
OWN_CONVERSATION_WITHIN = 20


class ResumeRules(NamedTuple):
    reopen: str  # the word before the conversation's id
    syntax: Syntax
    modes: ModeRules
    begin: str = ""  # the flag that starts an empty conversation under a given id
    fork: str = ""  # with `reopen` and `begin`, the flag that gives that conversation another's history
    # The prompt of its launch, from its transcript and its start: empty for none, None if that cannot tell.
    first_prompt: Callable[[str, float], str | None] | None = None
    loads_late: bool = False  # it draws its composer first, and has its history once it writes its transcript
    model_variable: str = ""  # it overrides the model of a conversation that is resumed
    variable_prefixes: tuple[str, ...] = ()  # of the variables that configure it
    public_variables: str = ""  # a pattern for the names of those that hold no secret
    moving_variable: str = ""  # it puts the transcripts where we do not follow them
    granting_variables: tuple[str, ...] = ()  # they allow things that its mode does not show

    def variables_left_out(self, mode: Mode) -> tuple[str, ...]:
        """Those that would give back what a person, or the narrowest mode, has taken away."""
        return self.granting_variables if mode.withdrawn or mode.permissions == self.modes.order[0] else ()
