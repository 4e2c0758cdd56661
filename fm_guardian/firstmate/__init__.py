"""All that is known of firstmate's scripts. The rest of the program meets it as `checkout.Checkout`."""

import os


def script(home_path: str, name: str) -> str:
    return f"{home_path}/bin/{name}"


def is_checkout(home_path: str) -> bool:
    return os.path.exists(script(home_path, "fm-watch-arm.sh"))
