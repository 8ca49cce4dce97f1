"""A list of kernels as people save it gives the original's result, or a message with the cause."""

import csv
import gzip
import io

import pytest

import profnb
from tests.formats.traces import HEADER, US0, kernel_rows, ns, rows, totals, write

TABLE = [
    HEADER.split(","),
    ["1", "2", "Conv2D1", "Conv2D", "AI_CORE", f"{US0 + 10}.123\t", "53.741", "0", '"32,3;64"'],
    ["1", "N/A", "hcom_allReduce__586_0_1", "hcom_allReduce_", "HCCL", f"{US0 + 70}.123\t", "79089.52", "6.2", "N/A"],
    ["2", "2", "Café", "Custom", "AI_VECTOR_CORE", f"{US0 + 90000}.123\t", "1234.5", "0.0", "N/A"],
]
EXPECTED = [
    ("Conv2D1", "Conv2D", 1, ns(10), 53_741, "32,3;64"),
    ("hcom_allReduce__586_0_1", "hcom_allReduce_", 1, ns(70), 79_089_520, None),
    ("Café", "Custom", 2, ns(90000), 1_234_500, None),
]
WORK = """SELECT name, op_type, step, start_ns, dur_ns, input_shapes FROM kernel
    UNION ALL SELECT name, op_type, step, start_ns, dur_ns, NULL FROM comm_op ORDER BY start_ns"""


def saved(table=TABLE, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    return text.getvalue()


def respelled(spell, columns=(5, 6, 7), **dialect):
    body = [[spell(cell.strip()) if i in columns else cell for i, cell in enumerate(row)] for row in TABLE[1:]]
    return saved([TABLE[0], *body], **dialect)


def grouped(number, group, mark):
    whole, _, fraction = number.partition(".")
    return f"{int(whole):,}".replace(",", group) + (mark + fraction if fraction else "")


def retitled(spell):
    return saved([[spell(title) for title in TABLE[0]], *TABLE[1:]])


FORMS = {
    "as written": saved(),
    "byte order mark": "\ufeff" + saved(),
    "old Mac line ends": saved(lineterminator="\r"),
    "mixed line ends": saved().replace("\r\n", "\n", 2),
    "tabs": saved(delimiter="\t"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "decimal commas": respelled(lambda n: n.replace(".", ","), delimiter=";"),
    "decimal commas in quotes": respelled(lambda n: n.replace(".", ",")),
    "start times kept as text": respelled(lambda n: n.replace(".", ","), (6, 7), delimiter=";"),
    "thousands commas": respelled(lambda n: grouped(n, ",", ".")),
    "thousands points": respelled(lambda n: grouped(n, ".", ","), delimiter=";"),
    "thousands spaces": respelled(lambda n: grouped(n, "\u00a0", ","), delimiter=";"),
    "exponents": respelled(lambda n: f"{n[0]}.{n[1:].replace('.', '')}E+{len(n.split('.')[0]) - 1}"),
    "whole numbers as reals": respelled(lambda n: n + ".0", (0, 1)),
    "units in cells": respelled(lambda n: n + " µs", (6,)),
    "full-width digits": saved().replace("53.741", "５３．７４１"),
    "a core in small letters": saved().replace("HCCL", "hccl"),
    "capitals": retitled(str.upper),
    "snake case": retitled(lambda title: title.lower().replace(" ", "_").replace("(", "_").rstrip(")")),
    "full-width brackets": retitled(lambda title: title.replace("(us)", " （µs）")),
    "separate accents": saved().replace("é", "e\u0301"),
    "title lines": 'sep=,\r\n"Run 7, kernels",,\r\n\r\n' + saved(),
    "empty rows": saved([TABLE[0], [], TABLE[1], [""] * 9, ["  "], *TABLE[2:], [""] * 9]),
    "units and totals": saved([TABLE[0], [""] * 5 + ["us"] * 3, *TABLE[1:], ["Total", *[""] * 5, "80377.761", "6.2"]]),
    "header repeated": saved([*TABLE[:2], TABLE[0], *TABLE[2:]]),
    "columns reversed, one added": saved([["note", *reversed(row)] for row in TABLE]),
    "rows sorted": saved([TABLE[0], *reversed(TABLE[1:])]),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_the_same_result(tmp_path, text):
    (path := tmp_path / "kernel_details.csv").write_bytes(text.encode())
    run = profnb.open(path)
    assert rows(run, WORK) == EXPECTED
    assert run.problems().empty


@pytest.mark.parametrize("name", ["KERNEL_DETAILS.CSV", "op_summary_20250109.csv.gz", "run 7 [copy] (1).csv"])
def test_any_name_in_any_folder(tmp_path, name):
    (folder := tmp_path / "rank=3 [a]* 'b' 数据").mkdir()
    (folder / name).write_bytes(gzip.compress(saved().encode()) if name.endswith(".gz") else saved().encode())
    write(folder / "loss.csv", ["step,loss", "1,0.5"])
    assert rows(profnb.open(folder), WORK) == EXPECTED


REFUSED = {
    "either mark": (saved([TABLE[0], [*TABLE[1][:6], "53,741", "0", ""]]).encode(), "'53,741' under 'Duration"),
    "another unit": (saved().replace("Duration(us)", "Duration(ms)").encode(), r"no header with 'Duration\(us\)'"),
    "UTF-16": (saved().encode("utf-16"), "CSV UTF-8"),
    "Latin-1": (saved().encode("latin-1"), "line 4 under 'Name'.*CSV UTF-8"),
    "no rows": (saved(TABLE[:1]).encode(), "holds no kernels"),
    "nothing": (b"", "is empty"),
    "a line of 5 MB": (saved().encode() + b"1,2," + b"x" * 5_000_000 + b",A,AI_CORE,1,1,0,\n", "line 5.*under 128"),
    "an open quote": (saved().replace("Conv2D1", '"Conv2D1').replace('"""32,3;64"""', "").encode(), "line 2.*quote"),
    "5,000 columns": (b"," * 5000 + saved().encode(), "over 2,000 columns"),
    "cut-off gzip": (gzip.compress(saved().encode())[:-20], "cut-off gzip"),
}


@pytest.mark.parametrize("content, cause", REFUSED.values(), ids=REFUSED)
def test_a_message_names_the_file_and_the_cause(tmp_path, content, cause):
    (path := tmp_path / "kernel_details.csv").write_bytes(content)
    with pytest.raises(profnb.ProfnbError, match=f"kernel_details.csv.*{cause}"):
        profnb.open(path).op_stats()


@pytest.mark.parametrize(
    "spell", [lambda micros: "1.73641E+15", lambda micros: str(micros // 10 * 10), lambda _: "###"]
)
def test_destroyed_start_times_leave_statistics_by_step(tmp_path, spell):
    lines = [f"{1 + i // 10},2,Add,Add,AI_CORE,{spell(US0 + 7 * i)},2.5,0," for i in range(15)]
    run = profnb.open(write(tmp_path / "kernel_details.csv", [HEADER, *lines]))
    assert totals(run, steps=2) == {"Add": (5, 12_500)}
    with pytest.raises(profnb.ProfnbError, match="start times in kernel_details"):
        run.step_breakdown()


def test_unusable_rows_are_counted(tmp_path):
    good, start = kernel_rows(1)[0], f"{US0}.5"
    bad = [f"1,2,A,A,AI_CORE,{s},{d},0," for s, d in [(start, "N/A"), (start, "-1"), ("#REF!", "1"), ("0", "1")]]
    shifted, cut = f"1,2,A,B,A,AI_CORE,{start},1,0,2", f"1,2,A,A,AI_CORE,{start},12"
    run = profnb.open(write(tmp_path / "kernel_details.csv", [HEADER, good, *bad, shifted, cut]))
    assert totals(run) == {"MatMul": (1, 30_500)}
    assert run.problems().set_index("table").rows["kernel"] == 6


def test_msprof_slices_devices_and_repeated_exports(tmp_path):
    root = tmp_path / "PROF_000001_20250109081616000_ABC"
    header = "Device_id,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)"
    for name, lines in {
        "op_summary_20250109090000.csv": [f"4,Old,Old,AI_CORE,{US0},1"],
        "op_summary_slice_0_20250109100000.csv": [f"4,A,A,AI_CORE,{US0},1", f"5,A,A,AI_CORE,{US0},2"],
        "op_summary_slice_1_20250109100000.csv": [f"5,A,A,AI_CORE,{US0 + 9},4"],
    }.items():
        write(root / "mindstudio_profiler_output" / name, [header, *lines])
    write(root / "device_5" / "info.json.5", {"rank_id": 13})
    write(root / "device_4" / "info.json.4", {"rank_id": 12})
    run = profnb.open(tmp_path)
    assert rows(run, "SELECT rank, name, dur_ns FROM kernel ORDER BY ALL") == [
        (12, "A", 1000),
        (13, "A", 2000),
        (13, "A", 4000),
    ]


@pytest.mark.parametrize("names, expected", [(("a", "b"), [0, 1]), (("rank_12", "Rank3"), [3, 12])])
def test_lists_copied_from_ranks_that_started_apart_are_one_run(tmp_path, names, expected):
    for name, late in zip(names, (0, 4000), strict=True):
        lines = [f"1,2,Add,Add,AI_CORE,{US0 + late + 10 * i}.5,2,0," for i in range(1000)]
        write(tmp_path / name / "kernel_details.csv", [HEADER, *lines])
    if names == ("a", "b"):  # nothing says that these are ranks
        with pytest.raises(profnb.ProfnbError, match=r"different runs: a, b.*as a list"):
            profnb.open(tmp_path)
        run = profnb.open([tmp_path / name for name in names])
    else:
        run = profnb.open(tmp_path)
    assert (list(run.ranks["rank"]), totals(run)) == (expected, {"Add": (2000, 4_000_000)})


def test_older_msprof_has_a_folder_for_each_device_and_nanosecond_starts(tmp_path):
    for device in (0, 2):
        lines = ["Op Name,OP Type,Task Type,Task Start Time,Task Duration(us)", f"A,A,AI_CORE,{ns(device)},1.5"]
        write(tmp_path / "PROF_1" / f"device_{device}" / "summary" / f"op_summary_{device}_1_1.csv", lines)
    run = profnb.open(tmp_path)
    assert list(run.ranks.device) == [0, 2]
    assert rows(run, "SELECT start_ns, dur_ns FROM kernel ORDER BY rank") == [(ns(0), 1500), (ns(2), 1500)]
