import pytest

from tests.support.ntfy import Ntfy


@pytest.fixture
def phone():
    with Ntfy() as server:
        yield server
