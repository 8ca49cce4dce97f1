import gzip
import string
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profnb import ProfnbError, ProfnbWarning
from profnb.epochs import (
    AbacusTextDataParser,
    ArchiveDataParser,
    DatasetStatus,
    EpochError,
    LineDataParser,
    archive,
    lines,
)
from tests.epochs.feed import B, dataset, ids_of, read, write_slice

TWO_FILES = {"b.txt": "ghi 345678\njkl 456789\n", "a.txt": "abc 123456\ndef 234567\n"}
LINES = {"2abc 123456": ("2abc", "123456"), "6abc ": ("6abc", ""), "7abc 123": ("7abc", "123"), "a b c": ("a", "b c")}


def test_line_parser(tmp_path):
    assert [LineDataParser().parse(line) for line in LINES] == list(LINES.values())
    for line in ("1abcd123456", "5abc"):
        with pytest.raises(ValueError, match="no space"):
            LineDataParser().parse(line)
    with pytest.warns(ProfnbWarning, match=r"3 line.* '1abcd123456' in .*0000/f"):
        records = read(tmp_path, {"f": "\n".join(["", "1abcd123456", *LINES, "5abc"])})
    assert (list(records), records.skipped) == (list(LINES.values()), 3)


def test_two_files_are_unready_until_the_done_file_appears(tmp_path):
    folder = write_slice(tmp_path, B, TWO_FILES, done=False)
    (folder / "sub").mkdir()
    with dataset(tmp_path, {"threads": 1}) as data:
        data.pre_detect_data(B)
        assert (data.epoch_data_status(B), data["s"].fetch(B)) == (DatasetStatus.EMPTY, None)
        (folder / "_DONE").write_text("not a record")
        assert data.files(B)["file"].tolist() == ["a.txt", "b.txt"]
        assert ids_of(data["s"].wait(B, 20)) == ["abc", "def", "ghi", "jkl"]


def test_prefix(tmp_path):
    with pytest.warns(ProfnbWarning, match="no file starts with the prefix 'A'"):
        assert len(read(tmp_path, TWO_FILES, {"prefix": "A"})) == 0
    assert list(read(tmp_path, TWO_FILES, {"prefix": "a"})) == [("abc", "123456"), ("def", "234567")]


@pytest.mark.parametrize("threads", [1, 4])
def test_any_number_of_threads_keeps_listing_order(tmp_path, threads):
    letters = list(enumerate(string.ascii_lowercase))
    records = read(tmp_path, {letter: f"{letter} {n}\n" for n, letter in letters}, {"threads": threads})
    assert list(records) == [(letter, str(n)) for n, letter in letters]


def test_records_are_a_sequence_that_can_be_read_again(tmp_path):
    records = read(tmp_path, {"a": "".join(f"{n} x\n" for n in range(1500)), "b": "", "c": "last 1"})
    assert ids_of(records) == ids_of(records) == [*map(str, range(1500)), "last"]
    assert (len(records), records[700].id, records[-1].data, ids_of(records[1:3])) == (1501, "700", "1", ["1", "2"])
    assert [len(batch) for batch in records.batches(1000)] == [1000, 501]
    assert records.to_frame().iloc[-1].to_dict() == {"id": "last", "data": "1"}


def test_gzip_is_decompressed_before_the_converter(tmp_path):
    files = {"a.gz": gzip.compress(b"a,1\n") + gzip.compress(b"b,2\n"), "b.GZ": gzip.compress(b"c,3"), "c": "d,4"}
    records = read(tmp_path, files, {"converter": lambda content: content.decode().replace(",", " ")})
    assert list(records) == [("a", "1"), ("b", "2"), ("c", "3"), ("d", "4")]


@pytest.mark.filterwarnings("ignore::profnb.ProfnbWarning")
@settings(max_examples=80)
@given(
    st.lists(
        st.sampled_from([b"a", b" ", b"\n", b"\r\n", b"\xff", "é\u2028".encode(), b"\x00", b"x" * 3000]), max_size=40
    ),
    st.sampled_from([b"", b"\xef\xbb\xbf"]),
    st.integers(1, 9),
)
def test_lines_equal_a_plain_loop_wherever_blocks_end(tmp_path_factory, parts, bom, block_bytes):
    root = tmp_path_factory.mktemp("lines")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        records = read(root, {"f": bom + b"".join(parts)})
    with open(root / "20190813/0000/f", encoding="utf-8-sig", errors="surrogateescape") as file:
        split = [tuple(line.removesuffix("\n").split(" ", 1)) for line in file]
    assert list(records) == [fields for fields in split if len(fields) == 2]
    assert records.skipped == sum(len(fields) == 1 for fields in split)


@pytest.mark.parametrize("letter", ["x", "é"])
def test_long_lines(tmp_path, letter):
    items = [(str(n) * (n % 3), f"{letter * n} y") for n in range(1500)]
    records = read(tmp_path, {"f": "".join(f"{key} {data}\n" for key, data in items)})
    assert (list(records), records[1400]) == (items, items[1400])


def test_own_parsers(tmp_path):
    class Upper(LineDataParser):
        def parse(self, line):
            return super().parse(line.upper())

    with pytest.warns(ProfnbWarning, match="'x'"):
        assert list(read(tmp_path, {"f": "0\nx\n2\n"}, {"parser": int})) == [0, 2]
    assert list(read(tmp_path, {"f": "a b\n"}, {"parser": Upper})) == [("A", "B")]
    with pytest.raises(EpochError, match="0000/f: the parser raised IndexError"):
        read(tmp_path, {"f": "a b\n"}, {"parser": lambda line: line.split()[5]})


def test_input_past_the_limits_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 1 << 20)
    with pytest.raises(EpochError, match="a line is longer"):
        read(tmp_path, {"f.gz": gzip.compress(bytes(9 << 20))})
    for source in ({}, {"converter": bytes}):
        with pytest.raises(EpochError, match="max_epoch_bytes"):
            read(tmp_path, {"f.gz": gzip.compress(b"a b\n" * 10**6)}, source, max_epoch_bytes=10**6, retry_seconds=99)


ABACUS = f"u1 2 1 7:3 *hot {2**64 - 1}:65535 $4 @city=a,b|os=c #emb:0.5:-1 9:3"


@pytest.mark.parametrize("parser", ["AbacusTextDataParser", "ArchiveDataParse"])
def test_abacus_text_keeps_every_token(tmp_path, parser):
    bad = ["u 1", "u 1 0 7", f"u 1 0 {2**64}:1", "u 1 0 1:65536", "u x 0", "u 1 0 -1:2", "u 1 0 $x", "u 1 0 1:2:3"]
    with pytest.warns(ProfnbWarning):
        full, bare = records = read(tmp_path, {"f": "\n".join([ABACUS, *bad, "u2 1 0"])}, {"parser": parser})
    assert (full.id, full.show, full.click, full.label) == ("u1", 2, 1, 1)
    assert full.features == [(7, 3), (2**64 - 1, 65535), (9, 3)]
    assert full[5:] == (("hot",), 4, (("city", ("a", "b")), ("os", ("c",))), (("emb", (0.5, -1.0)),))
    assert (bare.features, records.skipped) == ([], len(bad))


@pytest.mark.parametrize("line", ["u 0 0", "u 1 2", "u 1 -1"])
def test_only_the_archive_parser_checks_show_and_click(line):
    assert AbacusTextDataParser().parse(line).id == "u"
    with pytest.raises(ValueError, match="show"):
        ArchiveDataParser().parse(line)


def test_the_four_kinds_of_packed_run():
    packed = ArchiveDataParser([50, 60]).pack([(60, 1), (50, 2), (60, 2), (7, 3), (8, 4), (9, 4)])
    assert packed == (
        b"\1\0\0\0\0\1"
        + b"\2\0\x10\2\0\0\0\0\0\0\0\1"
        + b"\3\0\x20"
        + struct.pack("<Q", 7)
        + b"\4\0\x30\2"
        + struct.pack("<QQ", 8, 9)
    )


@given(st.lists(st.tuples(st.sampled_from([0, 5, 2**64 - 1]), st.sampled_from([0, 65535]), st.integers(1, 600))))
def test_packing_keeps_runs_of_any_length(runs):
    parser, features = ArchiveDataParser([5]), [(sign, slot) for sign, slot, count in runs for _ in range(count)]
    assert list(zip(*parser.unpack(parser.pack(features)), strict=True)) == features


def test_binary_archive():
    item = (b"123", b"name")
    dumped = archive.dump_item(item)
    assert (dumped, len(dumped)) == (b"\3\0\0\0\0\0\0\x00123\4\0\0\0\0\0\0\0name", 23)
    assert archive.dump_items([item] * 2) == struct.pack("<Q", 2) + dumped * 2
    assert archive.load_items(archive.dump_items([item] * 2)) == [item] * 2
    with pytest.raises(ProfnbError, match="cut short"):
        archive.load_items(archive.dump_items([item])[:-1])
