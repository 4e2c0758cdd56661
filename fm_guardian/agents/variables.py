"""Which of an agent's environment variables may be stored, and which it cannot come back without."""

import re
from collections.abc import Mapping

from fm_guardian.agents.resume import ResumeRules
from fm_guardian.host.handover import PANE_VARIABLES

# They describe the shell or the unit that started it, and would be false for another start.
_OF_ITS_STARTER = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MANAGERPID"
    r"|NOTIFY_SOCKET|WATCHDOG_\w+|MEMORY_PRESSURE_\w+"
)
_PUBLIC = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|LANG|LANGUAGE|LC_[A-Z]+|TZ|TMPDIR|TMUX_TMPDIR|EDITOR|VISUAL|PAGER"
    r"|COLORTERM|NO_COLOR|NO_PROXY|no_proxy|XDG_[A-Z]+_(HOME|DIR|DIRS)|VIRTUAL_ENV|CONDA_PREFIX|PYTHONPATH"
    r"|NODE_PATH|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|AWS_(PROFILE|REGION|DEFAULT_REGION)"
    r"|FM_(HOME|ROOT|[A-Z]+_OVERRIDE|GUARDIAN_CONFIG)|DISABLE_[A-Z_]+"
)
_CREDENTIAL_OR_ENDPOINT = re.compile(
    r"(^|_)(API)?(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|URL|URI|ENDPOINT|PROXY|API_BASE)(_|$)",
    re.IGNORECASE,
)
# A terminal or a prompt makes these up anew for each session.
_OF_A_SESSION = re.compile(r"(STARSHIP|ATUIN|KITTY|VSCODE|ITERM|WEZTERM|WARP|GHOSTTY)_.*")


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    """Those that a restored agent gets from the one before it."""
    return {
        name: value
        for name, value in environ.items()
        if name not in PANE_VARIABLES and not _OF_ITS_STARTER.fullmatch(name)
    }


def is_public(name: str, rules: ResumeRules) -> bool:
    return bool(
        _PUBLIC.fullmatch(name) or (rules.public_variables and re.fullmatch(rules.public_variables, name))
    )


def is_required(name: str, rules: ResumeRules) -> bool:
    """Whether, without it, the agent might use another account, another server or other permissions."""
    if _OF_A_SESSION.fullmatch(name):
        return False
    return name.startswith(rules.variable_prefixes) or bool(_CREDENTIAL_OR_ENDPOINT.search(name))
