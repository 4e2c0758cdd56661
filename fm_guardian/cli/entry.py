"""Runs a command line. Typer is slow to import, so the frequent ones go straight to their function."""

import contextlib
import itertools
import os
import sys

from fm_guardian.cli import fast_commands
from fm_guardian.cli.output import warn
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host import units

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # a shell's codes for SIGINT and SIGPIPE


def _move_home_after_command(arguments: list[str]) -> list[str]:
    """Turn `--home X check list` into `check list --home X`, so that the command's own parser judges it."""
    home_options: list[str] = []
    rest = arguments
    while True:
        match rest:
            case ["--home", path, *others] if path:
                home_options += ["--home", path]
            case [option, *others] if option.startswith("--home=") and option != "--home=":
                home_options.append(option)
            case _:
                break
        rest = others
    # The command's words end at its first option, or at `--`.
    command = list(itertools.takewhile(lambda word: not word.startswith("-"), rest))
    return [*command, *home_options, *rest[len(command) :]]


def _run_without_typer(arguments: list[str]) -> int | None:
    """Run one of the frequent commands and return its exit code. None for any other command line."""
    words, home = list(arguments), None
    if words[-1:] == ["--from-unit"]:
        units.mark_in_unit()
        words.pop()
    if "--home" in words[:-1]:
        at = words.index("--home")
        home = words[at + 1]
        if not home or home.startswith("-"):
            return None
        del words[at : at + 2]
    completing = "_FM_GUARDIAN_COMPLETE" in os.environ  # a shell asks for completions with no arguments
    match words:
        case [] | ["--list" | "--dry-run"] if not completing:
            return fast_commands.pass_or_list(home, dry_run=bool(words), as_json=False)
        case ["agent", "list", *options] if options in ([], ["--json"]) and home is None:
            from fm_guardian.cli import agent_list

            return agent_list.run(as_json=bool(options))
        case ["status", *options] if options in ([], ["--json"]):
            return fast_commands.status(home, as_json=bool(options))
        case ["relaunch"] if units.in_unit():
            return fast_commands.relaunch_in_unit()
        case ["alarm", "send"] if units.in_unit():
            from fm_guardian.alarms import service

            return service.run()
        case ["monitor"] if home is None:
            return fast_commands.monitor()
        case ["watch"]:
            return fast_commands.watch(home)
        case ["away", "run"]:
            return fast_commands.away_run(home)
        case ["check", "run", name] if not name.startswith("-"):
            return fast_commands.check_run(name, home)
    return None


def _run_with_typer(arguments: list[str]) -> int:
    from fm_guardian.cli.app import app

    try:
        app(arguments, prog_name="fm-guardian")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:  # Typer turns Ctrl-C into a silent exit
            raise KeyboardInterrupt from None
        return int(stop.code or 0)
    return 0


def run(arguments: list[str]) -> int:
    """Run the command, and return its exit code."""
    debug = arguments[:1] == ["--debug"]
    arguments = _move_home_after_command(arguments[1:] if debug else arguments)
    try:
        code = _run_without_typer(arguments)
        if code is None:
            code = _run_with_typer(arguments)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        warn("interrupted")
        return _INTERRUPTED
    except Exception as error:
        if debug:
            raise
        if isinstance(error, GuardianError):
            warn(str(error), error.hint)
            return error.exit_code
        warn(cause_of(error), "Run it again as `fm-guardian --debug ...` to see where.")
        return 1
    finally:
        with contextlib.suppress(OSError, AttributeError):  # it is full, or closed
            sys.stdout.flush()
