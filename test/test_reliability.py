"""docs/dev/failures.md names only tests that exist."""

import re

from helpers import ROOT, list_cases

PAGE = (ROOT / "docs/dev/failures.md").read_text()
ROWS = re.findall(r"^\| (\d*) ?\| .+ \| (`.+)\|$", PAGE, re.MULTILINE)


def all_tests():
    yield from list_cases()
    for path in (ROOT / "test").glob("test_*.py"):
        for name in re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE):
            yield f"{path.name}::{name}"


def test_the_rows_are_numbered_in_order():
    numbers = [int(number) for number, _ in ROWS if number]

    assert numbers == list(range(1, 31))


def test_each_named_test_exists():
    named = {name for _, tests in ROWS for name in re.findall(r"`(.+?)`", tests)}

    assert len(named) >= len(ROWS) > 0
    assert named - set(all_tests()) == set()
