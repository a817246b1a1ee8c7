import os
import time

import pytest

from onnxgraft.model.runtime import children


def test_work_is_done_in_another_process_that_stays_warm():
    assert children.call(os.getpid) == children.call(os.getpid) != os.getpid()


@pytest.mark.parametrize(
    ("call", "limit", "message"),
    [
        ((os._exit, 1), 60, "crashed"),
        ((time.sleep, 60), 0.2, "took over"),
        ((int, "x"), 60, "invalid literal"),
    ],
)
def test_a_crash_a_hang_or_an_error_is_a_message_and_the_next_call_works(call, limit, message):
    with pytest.raises(children.ChildError, match=message):
        children.call(*call, time_limit=limit)
    assert children.call(print, "noise on standard output") is None
