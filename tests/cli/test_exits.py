import signal
import time

import pytest

from foxhunt_lit.cli.exits import exit_statuses


def test_a_signal_that_lands_in_a_finaliser_still_stops_the_work():
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit) as ended, exit_statuses():
        Garbage()
        time.sleep(10)
    assert ended.value.code == 143
