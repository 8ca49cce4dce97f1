import io
import json
import random
import subprocess
import sys

import pandas as pd
import pytest

import profnb
from profnb.cli import main
from profnb.query.export import csv_text
from tests.support.lab import ROOT
from tests.support.tiny import T0, Db, write_run


def steady(folder, duration, name="Add", steps=4):
    db = Db()
    for step in range(steps):
        db.step(step, start := T0 + step * 10_000_000, duration + step)
        db.kernel(name, start + 10, duration - 20, launch=start + 1)
    return write_run(folder, db)


@pytest.fixture
def cli(capsys):
    def run(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_help_loads_nothing_heavy():
    check = "import sys\nfrom profnb.cli import main\ntry: main(['--help'])\nfinally: print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert "findings" in words
    assert not {"pandas", "numpy", "duckdb", "plotly", "IPython", "nbformat"} & set(words)


def test_ops_in_every_format(cli, tmp_path):
    path = steady(tmp_path / "run", 1_000_020, "=cmd()\x1b[2J")
    assert "=cmd()\\x1b[2J" in (table := cli("ops", path)[1]) and "4.00 ms" in table
    row = json.loads(cli("ops", path, "--format", "json")[1])[0]
    assert (row["op_type"], row["count"], row["total_ns"]) == ("=cmd()\x1b[2J", 4, 4_000_000)
    assert pd.read_csv(io.StringIO(cli("ops", path, "--format", "CSV")[1]))["op_type"][0].startswith("\\=cmd()")
    assert cli("ops", path, "--steps", "1-2", "-o", tmp_path / "ops.parquet") == (0, "", "")
    assert pd.read_parquet(tmp_path / "ops.parquet")["total_ns"].tolist() == [2_000_000]


def test_levels_may_be_typed_loosely(cli, tmp_path):
    run, base = steady(tmp_path / "run", 2000, "Mul"), steady(tmp_path / "base", 1000, "Mul")
    rows = json.loads(cli("compare", run, base, "--by", "Type, Name", "--format", "json")[1])
    assert [row["time_ns_diff"] for row in rows if row["name"] == "Mul"] == [1000, 1000]


def test_sql_is_exact(cli, tmp_path, monkeypatch):
    path = steady(tmp_path / "run", 1001, steps=1)
    query = "SELECT start_ns + 1 AS t, NULL::BIGINT AS gap, 'nan'::DOUBLE AS x, [1, 2] AS list FROM kernel"
    rows = json.loads(cli("sql", path, query, "--format", "json")[1])
    assert rows == [{"t": T0 + 11, "gap": None, "x": None, "list": [1, 2]}]
    monkeypatch.setattr(sys, "stdin", io.StringIO("SELECT endNs FROM STEP_TIME"))
    assert cli("sql", path, "-", "--raw")[1].split()[-2:] == ["0", str(T0 + 1001)]


def test_info_steps_and_findings_on_a_real_capture(cli, data):
    path = data / "db" / "level1"
    assert cli("info", path)[1].startswith("level1: 2 ranks, steps 50")
    (step,) = json.loads(cli("steps", path, "--ranks", 0, "--format", "json")[1])
    assert (step["compute_ns"], step["exposed_comm_ns"]) == (8_903_431, 98_071_947)
    assert cli("findings", path, "--top", 1)[1].startswith("1. Rank 6, which is not loaded, is waited for (gains ")


@pytest.mark.parametrize(
    "duration, steps, limit, status",
    [
        (1_100_000, 4, "5%", 1),
        (1_100_000, 1, "5 %", 1),
        (1_030_000, 4, "5%", 0),
        (900_000, 4, "0%", 0),
        (1_005_000, 4, "0.2%", 1),
    ],
)
def test_compare_gates_on_a_regression(cli, tmp_path, duration, steps, limit, status):
    run, base = steady(tmp_path / "run", duration, steps=steps), steady(tmp_path / "base", 1_000_000, steps=steps)
    code, out, err = cli("compare", run, base, "--fail-above", limit)
    assert (code, "regression:" in err) == (status, bool(status))
    assert f"{(duration / 1e6 - 1) * 100:+.1f} %" in out
    assert cli("compare", run, "--baseline", base)[0] == 0


@pytest.mark.parametrize(
    "words, cause",
    [
        ("ops missing", "missing does not exist"),
        ("ops run --by colour", "by='colour' is unknown"),
        ("ops run --top many", "--top"),
        ("findings run --top 0", "0 keeps nothing"),
        ("ops run -o ops.xlsx", "writes no .xlsx"),
        ("ops run -o ops.csv.gz", "writes no .gz"),
        ("steps run --steps 99", "no step 99"),
        ("sql run SELEKT", "SELEKT"),
        ("compare run", "nothing to compare with"),
        ("compare run run --fail-above 0.05", "like 5%"),
        ("report run -o nowhere/r.html", "folder does not exist"),
        ("report run --ranks 7", "no rank 7"),
        ("report run -o run", "is a folder"),
        ("trace run -o run/worker0_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler.db", "would be lost"),
        ("export missing.ipynb", "missing.ipynb cannot be read"),
        ("export run/worker0_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler.db", "not a notebook"),
        ("lab missing", "missing does not exist"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(steady(tmp_path / "run", 1000).parent)
    status, out, err = cli(*words.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("profnb: error: ") and cause in err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_an_interrupted_write_keeps_the_old_file(cli, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    path, out = steady(tmp_path / "run", 1000), tmp_path / "t.json"
    out.write_text("old")
    monkeypatch.setattr("profnb.share.trace_events.row_for", interrupt)
    assert cli("trace", path, "-o", out)[0] == 130
    assert out.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_commands_that_write_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = steady(tmp_path / "run", 1000)
    assert cli("report", path, "--steps", "2-3", "--base-steps", "0-1")[:2] == (0, "")
    assert "over 2 steps here and 2 in the baseline" in (tmp_path / "run-report.html").read_text("utf-8")
    assert cli("export", ROOT / "notebooks" / "sql.ipynb", "-o", "sql.html")[2].startswith("profnb: wrote sql.html")

    status, out, _ = cli("mstx2commop", profnb.sample("markers_only"), "-o", "rebuilt", "--format", "json")
    written = profnb.open("rebuilt").raw_sql("SELECT count(*) AS ops FROM COMMUNICATION_OP")["ops"].tolist()
    assert status == 0 and [row["ops"] for row in json.loads(out)] == written and all(written)

    spans = []
    for options in ([], ["--align"]):  # the sample's two hosts are 83 s apart
        cli("trace", profnb.sample("late_rank"), "--ranks", "0,7", *options)
        events = json.loads((tmp_path / "late_rank-trace.json").read_bytes())["traceEvents"]
        spans.append(round(max(event.get("ts", 0) for event in events) / 1e6))
    assert spans[0] > 80 and spans[1] <= 1


def test_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PROFNB_CACHE", str(tmp_path / "cache"))
    cli("ops", steady(tmp_path / "run", 1000))
    assert json.loads(cli("cache", "--format", "json")[1])[0]["used_bytes"] > 0
    assert json.loads(cli("cache", "clear", "--format", "json")[1])[0]["used_bytes"] == 0


def test_save_table_keeps_an_index_that_holds_data(tmp_path):
    frame = pd.DataFrame({"name": ["a", "a"], "start_ns": [T0, 1]}).groupby("name").sum()
    for ending, read in {"csv": pd.read_csv, "parquet": pd.read_parquet}.items():
        assert read(profnb.save_table(frame, tmp_path / f"t.{ending}")).values.tolist() == [["a", T0 + 1]]
    with pytest.raises(profnb.ProfnbError, match=r"\.parquet"):
        profnb.save_table(frame, tmp_path / "t.xlsx")


def test_a_slower_run_never_passes_a_gate_that_failed(cli, tmp_path):
    def gate(name, lengths):
        db, start = Db(), T0
        for step, length in enumerate(lengths):
            db.step(step, start, length).kernel("Add", start + 10, 1000)
            start += length
        return cli("compare", write_run(tmp_path / name, db), tmp_path / "base", "--fail-above", "5%")

    chance = random.Random(0)
    lengths = [chance.randrange(99_000_000, 101_000_000) for _ in range(6)]
    assert gate("base", lengths)[0] == 0
    lengths = [length * 133 // 100 for length in lengths]
    for number, added in enumerate([0, 900_000_000, *(int(10 ** chance.uniform(6, 10)) for _ in range(3))]):
        lengths[chance.randrange(6)] += added
        status, out, err = gate(f"run{number}", lengths)
        assert status == 1 and "note: Compared:" in err
        assert number != 1 or "1 stall" in out


@pytest.mark.parametrize(
    "command, sample, ask",
    [
        ("stragglers", "late_rank", lambda run: run.stragglers()),
        ("serving --steps decode", "serving", lambda run: run.serving(steps="decode")),
        ("layers --ranks pp=1", "pipeline", lambda run: run.block_times(ranks="pp=1")),
        ("layout --by pp", "pipeline", lambda run: run.layout(by="pp")),
        ("mfu --peak-tflops 300", "serving", lambda run: run.mfu(peak_tflops=300)),
        ("critical-path --by kind", "baseline", lambda run: run.critical_time("kind")),
        ("what-if --ops MatMulV2=0.5 --idle 0", "baseline", lambda run: run.what_if(ops={"MatMulV2": 0.5}, idle=0)),
    ],
)
def test_a_table_command_prints_its_analysis(capsys, command, sample, ask):
    name, *options = command.split()
    assert main([name, str(profnb.sample(sample)), *options, "--format", "csv"]) == 0
    expected = ask(profnb.open(profnb.sample(sample)))
    assert len(expected) and capsys.readouterr().out.splitlines() == csv_text(expected).splitlines()
