import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

from mldg_tf import turns


def test_threads_meet_only_where_they_give_up_their_turn():
    group, meeting = turns.Turns(), threading.Barrier(2, timeout=30)

    events = []

    def job(_):
        with group.taken():
            with turns.given_up():
                meeting.wait()
            events.append("begin")
            time.sleep(0.05)
            events.append("end")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(job, range(2)))
    assert events == ["begin", "end"] * 2


def test_a_cancelled_job_stops_at_its_next_turn():
    group = turns.Turns()
    with pytest.raises(CancelledError), group.taken(), turns.given_up():
        group.cancelled = True
    assert not group.lock.locked()
