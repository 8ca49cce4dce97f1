"""Folders of slices, written without the code under test."""

import os
import time
from datetime import datetime, timedelta, timezone

from profnb.epochs import Dataset, Source

B = 1565625600  # 2019-08-13 00:00 +08:00
Z = 28800

CONFIG = """\
epoch:
  epoch_class: TimelyEpochAccessor
  model_root_path: ./out
  train_time_interval: 900       # E
  time_zone_seconds: 28800
dataset:
  data_list:
    clicks:
      prefetch_num: 3
      root_path: [./web, ./app]
      data_spit_interval: 300
      data_path_formater: '%Y%m%d/%H%M'
      data_reader: LineDataReader
      done_file: _DONE
      filename_prefix: part
      pipeline_cmd: cat
      parser: {class: LineDataParser}
      shuffler: {class: LocalShuffler}
"""


def directory(start):
    return datetime.fromtimestamp(start, timezone(timedelta(seconds=Z))).strftime("%Y%m%d/%H%M")


def write_slice(root, start, files=None, done=True, done_at=None):
    """By default one file of three records, whose ids are `<start>-<n>`."""
    folder = root / directory(start)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in ({"part-0": "".join(f"{i} x\n" for i in ids(start))} if files is None else files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    if done:
        (folder / "_DONE").touch()
    if done_at:
        os.utime(folder / "_DONE", (done_at, done_at))
    return folder


def ids(*starts):
    return [f"{start}-{n}" for start in starts for n in range(3)]


def ids_of(records):
    return [record.id for record in records]


def dataset(root, source=None, epoch_seconds=300, **options):
    """One source, `s`, with a slice every 300 s."""
    options = {"time_zone_seconds": Z, "retry_seconds": 0.001, "poll_seconds": 0.01, **options}
    return Dataset({"s": Source(root, 300, **source or {})}, epoch_seconds, **options)


def read(root, files, source=None, **options):
    """The records of one epoch that holds these files."""
    write_slice(root, B, files)
    with dataset(root, source, **options) as data:
        return data["s"].wait(B, 20)


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
