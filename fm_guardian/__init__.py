"""Keeps a fleet of terminal coding agents supervised.

The public interface is the `fm-guardian` command. In Python only `__version__` and
`fm_guardian.__main__.main` are public; every other name may change.
"""

__version__ = "0.2.0"
__all__ = ["__version__"]
