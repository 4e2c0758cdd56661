"""The entry point. Typer is slow to import, so a few exact command lines go straight to their function."""

import os
import signal
import sys

from fm_guardian.cli import direct
from fm_guardian.cli.output import warn
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host import units


def _dispatch(arguments: list[str]) -> int:
    words, home = list(arguments), None
    if words[-1:] == ["--from-unit"]:
        units.mark_in_unit()
        words.pop()
    if "--home" in words[:-1] and words[words.index("--home") + 1][:1] not in ("", "-"):
        at = words.index("--home")
        home = words[at + 1]
        del words[at : at + 2]
    completing = "_FM_GUARDIAN_COMPLETE" in os.environ  # a shell asks with no arguments at all
    match words:
        case [] | ["--list" | "--dry-run"] if not completing:
            return direct.guard(home, dry_run=bool(words), as_json=False)
        case ["relaunch"] if units.in_unit():
            return direct.relaunch_in_unit()
        case ["alarm", "send"] if units.in_unit():
            from fm_guardian.alarms import service

            return service.run()
        case ["watch"]:
            return direct.watch(home)
        case ["away", "run"]:
            return direct.away_run(home)
        case ["check", "run", name] if not name.startswith("-"):
            return direct.check_run(name, home)
    from fm_guardian.cli.app import app

    try:
        app(arguments, prog_name="fm-guardian")
    except SystemExit as leaving:
        if leaving.code == 128 + signal.SIGINT:  # Typer takes Ctrl-C in silence
            raise KeyboardInterrupt from None
        return int(leaving.code or 0)
    return 0


def main() -> int:
    """Run the command in `sys.argv`, and return its exit code."""
    arguments = sys.argv[1:]
    debug = arguments[:1] == ["--debug"]
    try:
        code = _dispatch(arguments[debug:])
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        warn("interrupted")
        return 128 + signal.SIGINT
    except Exception as error:
        if debug:
            raise
        if isinstance(error, GuardianError):
            warn(str(error), error.hint)
            return error.exit_code
        warn(cause_of(error), "Run it again as `fm-guardian --debug ...` to see where.")
        return 1


if __name__ == "__main__":
    sys.exit(main())
