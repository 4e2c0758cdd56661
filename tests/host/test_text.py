import pytest

from fm_guardian.host.text import listed


@pytest.mark.parametrize(
    ("names", "total", "words"),
    [
        ("", 0, ""),
        ("abcdefgh", 0, "a, b, c, d, e, f, g, h"),
        ("abcdefghij", 0, "a, b, c, d, e, f, g, h and 2 more"),
        ("ab", 5, "a, b and 3 more"),
    ],
)
def test_a_long_list_is_cut_and_the_rest_is_counted(names, total, words):
    assert listed(list(names), total) == words
