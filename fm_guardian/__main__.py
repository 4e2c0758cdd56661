"""The entry point. A pass may end in `idle_pass`, so nothing else is imported before that has run."""

import gc
import os
import sys

# They run all day and end within moments, so they skip the garbage collector and Python's teardown.
_BRIEF_COMMANDS = ("", "--from-unit", "--list", "status", "status --json", "agent list")


def main() -> int:
    """Run the command in `sys.argv`, and return its exit code."""
    if sys.argv[1:] == ["--from-unit"]:
        from fm_guardian.guardian import idle_pass

        if idle_pass.run():
            return 0
    from fm_guardian.cli import entry

    return entry.run(sys.argv[1:])


def run_and_exit() -> None:
    """The `fm-guardian` command."""
    if is_brief := " ".join(sys.argv[1:]) in _BRIEF_COMMANDS:
        gc.disable()
    code = main()
    threads = sys.modules["threading"].enumerate() if "threading" in sys.modules else ()
    if is_brief and sum(not thread.daemon for thread in threads) <= 1:  # no message is still being sent
        os._exit(code)  # `entry.run` has flushed the output
    gc.freeze()  # skips the collections at exit
    sys.exit(code)


if __name__ == "__main__":
    run_and_exit()
