"""Reading an epoch's files into memory: all of a worker's share, or nothing."""

from __future__ import annotations

import io
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from profnb.epochs import compression
from profnb.epochs import lines as line_arrays
from profnb.epochs.archive import Item
from profnb.epochs.errors import Refused
from profnb.epochs.exchange import Exchange, converter_identity
from profnb.epochs.folder import Folder
from profnb.epochs.job import Job
from profnb.epochs.listing import DataFile
from profnb.epochs.parsers import Block
from profnb.epochs.records import Records, permuted
from profnb.epochs.shuffle import GlobalShuffler, LocalShuffler, fingerprint, readers, seeded
from profnb.epochs.source import Source
from profnb.epochs.threads import Cancelled, in_parallel
from profnb.errors import ProfnbError


class _Parsed(NamedTuple):
    blocks: list[Block]
    skipped: int
    rejected: str  # the first skipped line that is not empty, and its file


class Loaded(NamedTuple):
    records: Records
    rejected: str


def file_readers(source: Source, files: list[DataFile], world_size: int) -> list[int]:
    return readers([file.position for file in files], [file.size for file in files], world_size, source.sharding)


def read_lines(source: Source, file: DataFile, limit: int) -> Generator[pa.Array, None, None]:
    """A file's lines, a block at a time, decompressed and converted."""
    if source.unreadable:
        raise Refused(source.unreadable)
    with file.root.access(file.inside) as (fs, path), fs.open(path, "rb") as raw:
        stream = _decompressed(source, file, raw)
        if source.converter:
            content = bytearray()
            while block := stream.read(line_arrays.BLOCK_BYTES):
                content += block
                _check_size(len(content), limit)
            _check_whole(file, raw)
            stream = io.BytesIO(_converted(source.converter(bytes(content))))
        else:
            compression.refuse_binary_name(file.name)
        for number, lines in enumerate(line_arrays.read(stream)):
            if number == 0:
                compression.refuse_binary_content(bytes(line_arrays.joined(lines)[: compression.SIGNATURE_BYTES]))
            yield lines
        _check_whole(file, raw)


def _decompressed(source: Source, file: DataFile, raw: Any) -> Any:
    """A converter stands in for `pipeline_cmd`, to which the feed trainer passes all but .gz files as they are."""
    suffix = compression.suffix_of(file.name)
    if suffix not in compression.DECOMPRESSORS or (source.converter and suffix != ".gz"):
        return raw
    if file.size == 0:
        if not raw.read(1):
            raise ProfnbError(f"it has 0 bytes, which not even an empty {suffix} file has")
        raw.seek(0)  # it was mended after it was listed
    return compression.DECOMPRESSORS[suffix](raw)


def _check_whole(file: DataFile, raw: Any) -> None:
    """A compressed file needs this too: cut between two members, it is still a valid file."""
    if raw.tell() < file.size:
        raise ProfnbError(f"it had {file.size:,} bytes when its slice was done, and its data ends at {raw.tell():,}")


def _converted(result: object) -> bytes:
    if not isinstance(result, str | bytes | bytearray):
        raise ProfnbError(f"the converter must return bytes or text, not {type(result).__name__}")
    return result.encode("utf-8", "surrogateescape") if isinstance(result, str) else bytes(result)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refused(
            f"this worker's share of the epoch exceeds max_epoch_bytes, {limit:,}. Raise it, or use more workers"
        )


def _hold(source: Source, file: DataFile, lines: pa.Array) -> tuple[Block, list[int]]:
    try:
        return source.parser.hold(lines)
    except Exception as error:
        raise ProfnbError(f"{file.path}: the parser raised {error!r}; only ValueError skips a line") from error


def first_records(source: Source, files: Iterable[DataFile], count: int, limit: int) -> list[tuple[DataFile, Any]]:
    """Up to `count` records from the start of `files`, reading no more than that takes."""
    found: list[tuple[DataFile, Any]] = []
    for file in files:
        with closing(read_lines(source, file, limit)) as blocks:
            for lines in blocks:
                for first in range(0, len(lines), 256):
                    held, _ = _hold(source, file, lines[first : first + 256])
                    found += [(file, record) for record in source.parser.release(held)]
                    if len(found) >= count:
                        return found[:count]
    return found


class EpochReader:
    """One attempt at one epoch of a source."""

    def __init__(
        self, job: Job, name: str, source: Source, epoch: int, files: list[DataFile], cancel: threading.Event
    ) -> None:
        self._job = job
        self._name = name
        self._source = source
        self._epoch = epoch
        self._files = files  # of all workers; a file's `number` is its place here
        self._reader_ranks = file_readers(source, files, job.world_size)
        self._cancel = cancel
        self._lock = threading.Lock()
        self._held_bytes = 0
        self._has_ended = False

    def read(self) -> Loaded:
        job, shuffler = self._job, self._source.shuffler
        try:
            if isinstance(shuffler, GlobalShuffler) and job.world_size > 1:
                parts = self._read_global(shuffler)
            else:
                own = self._files_of(job.rank)
                if not self._source.converter:  # which might shrink the files
                    _check_size(sum(self._files[number].size for number in own), job.max_epoch_bytes)
                parts = self._in_parallel(lambda number: self._parse(number, self._lines(number)), own)
        finally:
            self._has_ended = True  # stops the threads of a failed attempt
        blocks = [block for part in parts for block in part.blocks]
        skipped = sum(part.skipped for part in parts)
        rejected = next((part.rejected for part in parts if part.rejected), "")
        del parts  # so that shuffling can free the blocks
        if isinstance(shuffler, LocalShuffler):
            blocks = permuted(blocks, seeded(job.seed, self._name, self._epoch, job.rank))
        return Loaded(Records(self._source.parser, blocks, skipped), rejected)

    def _files_of(self, rank: int) -> list[int]:
        return [number for number, reader in enumerate(self._reader_ranks) if reader == rank]

    def _in_parallel(self, work: Callable[[int], Any], items: list[int]) -> list[Any]:
        return in_parallel(work, items, self._source.threads, self._cancel)

    def _lines(self, number: int) -> Iterator[pa.Array]:
        for lines in read_lines(self._source, self._files[number], self._job.max_epoch_bytes):
            if self._has_ended or self._cancel.is_set():
                raise Cancelled
            yield lines

    def _count(self, size: int) -> None:
        with self._lock:
            self._held_bytes += size
            _check_size(self._held_bytes, self._job.max_epoch_bytes)

    def _parse(self, number: int, blocks: Iterable[pa.Array]) -> _Parsed:
        file = self._files[number]
        held, skipped, rejected = [], 0, ""
        for lines in blocks:
            self._count(lines.nbytes)
            block, positions = _hold(self._source, file, lines)
            held.append(block)
            skipped += len(positions)
            if positions and not rejected:
                line = next(filter(None, line_arrays.decoded(lines.take(positions))), "")
                rejected = f"{line[:60]!r} in {file.path}" if line else ""
        return _Parsed(held, skipped, rejected)

    def _routed(self, shuffler: GlobalShuffler, number: int) -> Iterator[tuple[pa.Array, np.ndarray]]:
        rng = seeded(self._job.seed, self._name, self._epoch, "file", number)
        return ((lines, shuffler.owners(lines, self._job.world_size, rng)) for lines in self._lines(number))

    def _exchange(self, shuffler: GlobalShuffler) -> Exchange | None:
        """None also where files have no times: a package could then not be told from one of their earlier version."""
        job = self._job
        if not isinstance(shuffler.exchange, Folder) or any(file.mtime_ns is None for file in self._files):
            return None
        stream = fingerprint(self._name, job.world_size, job.seed, shuffler.key)
        versions = [(file.root.name, file.inside, file.size, file.mtime_ns, file.ctime_ns) for file in self._files]
        content = fingerprint(versions, self._reader_ranks, converter_identity(self._source.converter))
        return Exchange(shuffler.exchange, stream, self._epoch, content, job.rank)

    def _read_global(self, shuffler: GlobalShuffler) -> list[_Parsed]:
        job = self._job
        exchange = self._exchange(shuffler)
        received: dict[int, list[bytes]] = defaultdict(list)  # this worker's lines, by file
        silent_ranks = set(self._reader_ranks)  # whose files this worker must read itself
        if exchange:
            packages = {}
            if job.rank in silent_ranks:
                packages[job.rank] = self._send(shuffler, exchange)
            packages |= exchange.receive(silent_ranks - {job.rank}, shuffler.patience, self._cancel)
            silent_ranks -= set(packages)
            while packages:
                _, items = packages.popitem()
                for file_number, content in items:
                    received[int(file_number)].append(content)

        def share(number: int) -> _Parsed:
            if self._reader_ranks[number] in silent_ranks:
                blocks = (lines.filter(owners == job.rank) for lines, owners in self._routed(shuffler, number))
                return self._parse(number, blocks)
            return self._parse(number, map(line_arrays.split, received.pop(number, ())))

        parts = self._in_parallel(share, list(range(len(self._files))))
        if exchange:
            exchange.clear()
        return parts

    def _send(self, shuffler: GlobalShuffler, exchange: Exchange) -> list[Item]:
        """Reads this worker's files, sends the others their lines and returns its own, each with its file's place."""

        def address_lines(number: int) -> list[tuple[int, Item]]:
            addressed = []
            for lines, owners in self._routed(shuffler, number):
                self._count(lines.nbytes)
                grouped = lines.take(np.argsort(owners, kind="stable"))
                ranks, counts = np.unique(owners, return_counts=True)
                for rank, end, count in zip(ranks.tolist(), counts.cumsum().tolist(), counts.tolist(), strict=True):
                    content = bytes(line_arrays.joined(grouped[end - count : end]))
                    addressed.append((rank, (b"%d" % number, content)))
            return addressed

        packages: dict[int, list[Item]] = {rank: [] for rank in range(self._job.world_size)}
        for addressed in self._in_parallel(address_lines, self._files_of(self._job.rank)):
            for rank, item in addressed:
                packages[rank].append(item)
        own = packages.pop(self._job.rank)
        self._in_parallel(lambda rank: exchange.send(rank, packages.pop(rank)), list(packages))
        self._held_bytes = 0
        return own
