import threading
import time

import pytest
import traitlets

from profnb import ProfnbError
from profnb.store.progress import listener
from profnb.ui.base import View
from profnb.ui.blocks import Heading


class Slow(View):
    """Squares `number` once the gate opens, and reports progress until then."""

    number = traitlets.Int(None, allow_none=True)

    def __init__(self, **traits):
        self.gate, self.begun, self.ended = threading.Event(), [], []
        super().__init__(**traits)

    def square(self, number):
        self.begun.append(number)
        while not self.gate.wait(0.005):
            listener.get()("Squaring")
        self.ended.append(number)
        if number < 0:
            raise ProfnbError("It is negative.")
        return number * number

    def blocks(self):
        if (number := self.number) is not None:
            yield Heading(str(self.soon("square", number, lambda: self.square(number), patience_s=0.01)))


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_late_result_redraws_the_view_and_is_kept():
    view = Slow(number=3)
    assert view.shown[0].text == "None"
    view.gate.set()
    view.settle()
    view.refresh()
    assert view.shown[0].text == "9" and view.begun == [3]


def test_work_for_a_state_that_has_passed_is_cancelled():
    view = Slow(number=3)
    view.number = 4
    until(lambda: 4 in view.begun)
    view.gate.set()
    view.settle()
    assert view.shown[0].text == "16" and view.ended == [4]


@pytest.mark.parametrize("leave", [lambda view: setattr(view, "number", None), View.close])
def test_work_that_nothing_shows_is_cancelled(leave):
    view = Slow(number=3)
    leave(view)
    view.settle(10)
    assert view.begun == [3] and not view.ended
    assert not [thread for thread in threading.enumerate() if thread.name == "profnb-square"]


def test_a_late_error_shows_in_the_view():
    view = Slow(number=-1)
    view.gate.set()
    view.settle()
    assert view.shown[-1].text == "It is negative."
