import threading
import time

import pytest

from mldg_tf import turns


def test_threads_meet_only_where_they_give_up_their_turn():
    meeting, events = threading.Barrier(2, timeout=30), []

    def job():
        with turns.given_up():
            meeting.wait()
        events.append("begin")
        time.sleep(0.05)
        events.append("end")

    list(turns.side_by_side([job, job], 2))
    assert events == ["begin", "end"] * 2


def test_a_failure_stops_the_other_tasks_at_their_next_turn():
    def endless():
        while True:
            with turns.given_up():
                time.sleep(0.01)

    with pytest.raises(ZeroDivisionError):
        list(turns.side_by_side([endless, lambda: 1 / 0], 2))


def test_tasks_within_a_task_stay_on_its_thread():
    def outer():
        return {threading.get_ident(), *turns.side_by_side([threading.get_ident] * 3, 3)}

    assert [len(threads) for threads in turns.side_by_side([outer] * 2, 2)] == [1, 1]
