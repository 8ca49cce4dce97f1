"""Late slices, failing reads, jumps and early closes in any order: an epoch comes whole and once, or not at all."""

import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from profnb.epochs import DatasetStatus, EpochError, EpochTimeout, LocalShuffler
from tests.epochs.feed import B, dataset, ids, ids_of, until, write_slice

EPOCHS = [B + 600 * n for n in range(5)]
epochs = st.sampled_from(EPOCHS)
slices = st.sampled_from([epoch + offset for epoch in EPOCHS for offset in (0, 300)])


class Trainer(RuleBasedStateMachine):
    @initialize(prefetch=st.integers(1, 3), landed=st.sets(slices, min_size=5))
    def start(self, prefetch, landed):
        self.root, self.threads = Path(tempfile.mkdtemp()), set(threading.enumerate())
        self.prefetch, self.done, self.broken, self.hiccups, self.ever_failed = prefetch, set(), set(), set(), set()
        self.cursor = B
        for start in landed:
            self.finish_slice(start)
        self.open()

    def open(self):
        source = {"prefetch": self.prefetch, "converter": self.convert, "shuffler": LocalShuffler()}
        self.data = dataset(self.root, source, 600, retries=2)

    def convert(self, content):
        start = int(content[:10])
        if start in self.broken or start in self.hiccups:
            self.hiccups.discard(start)
            raise OSError("unreadable")
        return content

    def check(self, epoch, records):
        assert {epoch, epoch + 300} <= self.done
        assert sorted(ids_of(records)) == ids(epoch, epoch + 300)

    @rule(start=slices)
    def begin_slice(self, start):
        if start not in self.done:
            write_slice(self.root, start, {"part-0": f"{start}-0 x\n"}, done=False)

    @rule(start=slices)
    def finish_slice(self, start):
        if start not in self.done:
            self.done.add(start)
            write_slice(self.root, start)

    @rule(start=slices, lasting=st.booleans())
    def fail(self, start, lasting):
        self.ever_failed.add(start - (start - B) % 600)
        (self.broken if lasting else self.hiccups).add(start)

    @rule()
    def mend(self):
        self.broken.clear()

    @rule(epoch=epochs)
    def jump(self, epoch):
        self.cursor = epoch
        self.data.pre_detect_data(epoch)

    @rule()
    def train(self):
        epoch = self.cursor
        if not {epoch, epoch + 300} <= self.done:
            with pytest.raises(EpochTimeout):
                self.data.wait(epoch, 0.005)
            return
        for _ in range(3):  # an error from before the repair may still be on its way
            try:
                self.check(epoch, self.data.wait(epoch, 20)["s"])
                self.cursor += 600
                return
            except EpochError:
                assert epoch in self.ever_failed
        assert {epoch, epoch + 300} & self.broken

    @rule()
    def close_and_reopen(self):
        self.data.close()
        assert {self.data.epoch_data_status(epoch) for epoch in EPOCHS} == {DatasetStatus.EMPTY}
        self.open()

    @invariant()
    def what_is_ready_is_whole_and_fits_the_window(self):
        with self.data._job.changed:  # one moment's view
            held = [epoch for epoch in EPOCHS if self.data.epoch_data_status(epoch)]
            assert len(held) <= self.prefetch
            for epoch in held:
                if self.data.epoch_data_status(epoch) == DatasetStatus.READY:
                    self.check(epoch, self.data["s"].fetch(epoch))

    def teardown(self):
        if hasattr(self, "data"):
            self.data.close()
            until(lambda: set(threading.enumerate()) <= self.threads)
            shutil.rmtree(self.root)


TestTrainer = Trainer.TestCase
TestTrainer.settings = settings(max_examples=40, stateful_step_count=30)
