"""All that is known of firstmate's scripts. The rest of the program meets it as `checkout.Checkout`."""

import os


def script(home_path: str, name: str) -> str:
    return f"{home_path}/bin/{name}"


def is_checkout(home_path: str) -> bool:
    """One that has lost its arm is still no place for our watcher."""
    return any(os.path.exists(script(home_path, name)) for name in ("fm-watch-arm.sh", "fm-watch.sh"))
