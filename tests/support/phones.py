"""What the phones of the real ntfy server and of the Telegram stand-in have in common."""

from typing import Any, NamedTuple

from tests.support.world import wait_for


class Notification(NamedTuple):
    ref: str
    text: str  # the title, a newline, and the rest
    buttons: dict[str, Any]  # by label: what a tap does
    urgent: bool
    raw: dict[str, Any]  # as the service has it


class Phone:
    """`with SomePhone() as phone:`. `phone.url` is a plain channel, and `phone.answering_url` answers.

    Each kind also has `showing()`, `history()`, `press(action)`, `send_token(token)`, `down()` and `up()`.
    """

    @property
    def answering_url(self):
        return f"{self.url}{'&' if '?' in self.url else '?'}answers=yes"

    def wait(self, text="", button=None, timeout=60):
        """The newest notification that shows that text, and a button whose label starts with `button`."""

        def found():
            matching = [one for one in self.showing() if text in one.text]
            return [one for one in matching if button is None or _labels(one, button)]

        return self.wait_for(found, f"a notification with {text!r} and the button {button!r}", timeout)[-1]

    def wait_for(self, condition, what, timeout=60):
        try:
            return wait_for(condition, what, timeout)
        except AssertionError as error:
            error.add_note("\n".join(f"{one.text[:300]!r} {list(one.buttons)}" for one in self.history()))
            raise

    def tap(self, notification, button):
        """Tap the button whose label starts so. An old `notification` is a phone that is out of date."""
        (label,) = [button] if button in notification.buttons else _labels(notification, button)
        return self.press(notification.buttons[label])

    def has_buttons(self, notification):
        """Whether it still shows with its buttons."""
        return any(one.ref == notification.ref and one.buttons for one in self.showing())


def _labels(notification, start):
    return [label for label in notification.buttons if label.startswith(start)]
