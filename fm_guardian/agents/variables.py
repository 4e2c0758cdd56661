"""Which of an agent's environment variables may be stored, and which it cannot come back without."""

import re
from collections.abc import Mapping

from fm_guardian.agents.resuming.rules import ResumeRules
from fm_guardian.host.handover import PANE_VARIABLES

# They describe the shell or the unit that started it, and would be false for another start.
_OF_ITS_STARTER = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MANAGERPID"
    r"|NOTIFY_SOCKET|WATCHDOG_\w+|MEMORY_PRESSURE_\w+"
    r"|npm_(command|execpath|node_execpath|lifecycle_\w+|package_\w+)|INIT_CWD"
)
_PUBLIC = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|LANG|LANGUAGE|LC_[A-Z]+|TZ|TMPDIR|TMUX_TMPDIR|EDITOR|VISUAL|PAGER"
    r"|COLORTERM|NO_COLOR|NO_PROXY|no_proxy|XDG_[A-Z]+_(HOME|DIR|DIRS)|VIRTUAL_ENV|CONDA_PREFIX|PYTHONPATH"
    r"|NODE_PATH|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|AWS_(PROFILE|REGION|DEFAULT_REGION)"
    r"|FM_(HOME|ROOT|[A-Z]+_OVERRIDE|GUARDIAN_CONFIG)|DISABLE_[A-Z_]+|DIRENV_DIR"
    r"|VIRTUAL_ENV_PROMPT|CONDA_(DEFAULT_ENV|SHLVL|PROMPT_MODIFIER|PREFIX_\d+)|NVM_(BIN|INC)|PYENV_VERSION"
)
_CREDENTIAL_OR_ENDPOINT = re.compile(
    r"(^|_)(API)?(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|URL|URI|ENDPOINT|PROXY|API_BASE)(_|$)",
    re.IGNORECASE,
)
# A terminal, a login, a prompt or a package runner makes these up anew each time, so they are not compared.
_OF_A_SESSION = re.compile(
    r"(SSH|MOSH|XDG_SESSION|XDG_SEAT|XDG_CURRENT|XDG_ACTIVATION|XDG_MENU|DESKTOP|GDM|GNOME|GTK|GIO|GJS|KDE|QT|SWAY"
    r"|HYPRLAND|XCURSOR|WAYLAND|DBUS|WSL|WSL2|PULSE|TERM|TMUX|HERDR|ZELLIJ|KITTY|VSCODE|ITERM|WEZTERM|WARP|GHOSTTY"
    r"|ALACRITTY|KONSOLE|TERMINATOR|TILIX|VTE|WT|STARSHIP|ATUIN|POSH|_?P9K|DIRENV|__MISE|__HM|FNM_MULTISHELL"
    r"|LESS_TERMCAP)_\w+"
    r"|npm_config_(cache|call|(global_|local_)?prefix|globalconfig|init_module|node_gyp|noproxy|npm_version"
    r"|package|user_agent|userconfig|yes)"
    r"|DISPLAY|XAUTHORITY|XDG_VTNR|XDG_SEAT|XMODIFIERS|WINDOWID|WINDOWPATH|SESSION_MANAGER|GDMSESSION|SWAYSOCK|I3SOCK"
    r"|GPG_TTY|GPG_AGENT_INFO|STY|WINDOW|ZELLIJ|TERMCAP|TERMINFO|COLORFGBG|MOTD_SHOWN|MAIL|HUSHLOGIN|WSLENV"
    r"|PS[0-4]|PROMPT_COMMAND|LS_COLORS|LSCOLORS|GIT_ASKPASS|COLOR|NODE"
)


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


def counts(name: str) -> bool:
    """Whether the environment is another one without this variable's value."""
    return not _OF_A_SESSION.fullmatch(name)


def is_its_own(name: str, rules: ResumeRules) -> bool:
    """Whether the agent program itself reads it, and may not start without it."""
    return name.startswith(rules.variable_prefixes) or name.endswith("_API_KEY")


def is_required(name: str, rules: ResumeRules) -> bool:
    """Whether, without it, the agent might use another account, another server or other permissions."""
    return counts(name) and (is_its_own(name, rules) or bool(_CREDENTIAL_OR_ENDPOINT.search(name)))
