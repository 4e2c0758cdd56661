"""Codex."""

from fm_guardian.agents.program import AgentProgram
from fm_guardian.panes.profiles import INTERRUPT_HINT, Profile

PROGRAM = AgentProgram(
    name="codex",
    executable="codex",
    other_names="codex-cli",
    profile=Profile(
        shapes=("ruled", "bare"),
        glyphs="›»",  # `»` at the reasoning effort "ultra"
        placeholder=r"Ask Codex to do anything",
        busy_text=r"esc to interrupt",
        busy_footer=rf"{INTERRUPT_HINT}|Waiting for startup",
        busy_status=r"([◦•] )?\w[^(]{0,120}\((\d+[hm] )*\d+s • esc",
        busy_last_entry=r"[◦•] Reconnecting to server…",
        elsewhere=r"^[›»] Ask a follow-up question|Side from main thread",
        starting=r"\? for shortcuts",
        needs_paste=True,
    ),
)
