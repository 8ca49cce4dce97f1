import io

import pandas as pd
import pytest

import profnb
from profnb.cli import main
from profnb.synthetic import synthesize_series
from tests.support.tiny import T0, Db, write_run


@pytest.fixture
def pattern(bench):
    return str(bench[0] / "{impl}_b{batch}")


def test_a_table_command_has_the_labels(pattern, bench, capfd):
    assert main(["ops", pattern, "--warm-up", "3", "--format", "csv"]) == 0
    stats = pd.read_csv(io.StringIO(capfd.readouterr().out.lstrip("\ufeff")))
    assert stats.merge(bench[1], on=["impl", "batch", "median_ns"]).shape[0] == 6
    assert main(["ops", pattern, "--baseline", "impl=naive"]) == main(["info", pattern]) == 0
    assert capfd.readouterr().out.split()[:3] == ["impl", "batch", "Type"]
    assert main(["trace", pattern]) == 2


def test_the_gate_fails_if_any_run_is_slower_or_unreadable(tmp_path, capfd):
    days = synthesize_series(tmp_path, days=3, changes={2: ("MatMulV3", 1.3)})
    gate = ["--baseline", days[0], "--fail-above", "5%"]
    assert main(["compare", str(tmp_path / "*"), *gate]) == 1
    assert f"a step of {days[2]} takes" in capfd.readouterr().err
    assert main(["compare", str(tmp_path / "*-0[056]"), *gate]) == 0
    (tmp_path / "2026-01-00").mkdir()
    assert main(["compare", str(tmp_path / "*-0[056]"), *gate]) == 2


def test_a_report_on_many_runs_keeps_hosts_and_locations_private(tmp_path):
    for size in (1, 2):
        db = Db(host=f"secret-host-{size}")
        db.kernel(f"Add on secret-host-{size}", T0, 1000 * size)
        write_run(tmp_path / "runs" / f"n{size}", db)
    out = profnb.report(tmp_path / "runs/n{size}", tmp_path / "out.html", baseline="n1", anonymize=True)
    page = out.read_text()
    assert "n2 against n1" in page and "+100.0 %" in page
    assert "secret-host" not in page and str(tmp_path) not in page
