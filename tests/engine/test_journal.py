from hypothesis import given
from hypothesis import strategies as st

from engine import journal
from engine.graph import Graph
from engine.messages import Event

EVENTS = [Event(float(number), "x" * number) for number in range(20)]


@given(st.integers(1, 90))
def test_a_journal_is_followed_however_its_bytes_arrive(tmp_path_factory, size):
    path, rest = tmp_path_factory.mktemp("journal") / "a.journal", b"".join(map(journal.record, EVENTS))
    found, position = [], 0
    with path.open("wb", buffering=0) as file:
        file.write(journal.opening(journal.Header("a", "", "", "tracker", Graph({}), {})))
        for start in range(0, len(rest), size):
            file.write(rest[start : start + size])
            for message, after in journal.follow(path, position):
                position = after
                found.append(message)
    assert found == EVENTS
