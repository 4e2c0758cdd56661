"""Errors meant for the operator: what is wrong, then what to try."""


class GuardianError(Exception):
    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class UsageError(GuardianError):
    exit_code = 2


class ConfigError(GuardianError):
    exit_code = 78  # EX_CONFIG: the units do not restart on it


def cause_of(error: BaseException) -> str:
    """One line for any error, without Python's `[Errno 13]` decoration."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, GuardianError):
        return str(error)
    return f"{type(error).__name__}: {error}"
