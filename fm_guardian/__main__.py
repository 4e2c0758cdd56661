"""The entry point. Most passes end in `idle_pass`, so nothing else is imported before that has run."""

import atexit
import gc
import sys


def main() -> int:
    """Run the command in `sys.argv`, and return its exit code."""
    atexit.register(gc.freeze)  # skips the collections at exit, which cost a small pass a fifth of its CPU
    arguments = sys.argv[1:]
    if arguments in ([], ["--from-unit"], ["--list"], ["status"]):
        gc.disable()  # these end within moments, and collecting costs them a tenth of their CPU
    if arguments == ["--from-unit"]:
        from fm_guardian.guardian import idle_pass

        if idle_pass.run():
            return 0
    from fm_guardian.cli import entry

    return entry.run(arguments)


if __name__ == "__main__":
    sys.exit(main())
