"""Training on data that arrives in time slices: a prefetching loader, and its state as frames."""

from profnb.epochs.abacus import AbacusTextDataParser, ArchiveDataParser, Sample
from profnb.epochs.container import DatasetContainer
from profnb.epochs.dataset import Dataset, Epoch
from profnb.epochs.errors import DatasetClosed, EpochError, EpochTimeout
from profnb.epochs.events import read_log
from profnb.epochs.parsers import DataItem, LineDataParser, Parser
from profnb.epochs.records import Records
from profnb.epochs.schedule import Schedule, data_num_for_train
from profnb.epochs.shuffle import GlobalShuffler, LocalShuffler
from profnb.epochs.source import Source
from profnb.epochs.window import DatasetStatus

__all__ = [
    "AbacusTextDataParser",
    "ArchiveDataParser",
    "DataItem",
    "Dataset",
    "DatasetClosed",
    "DatasetContainer",
    "DatasetStatus",
    "Epoch",
    "EpochError",
    "EpochTimeout",
    "GlobalShuffler",
    "LineDataParser",
    "LocalShuffler",
    "Parser",
    "Records",
    "Sample",
    "Schedule",
    "Source",
    "data_num_for_train",
    "read_log",
]
