"""No export replaces a notebook or a profiler's file, and every export replaces its own earlier result."""

import gzip
import os
import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import profnb
from profnb.cli import main
from profnb.query.export import destination
from tests.support.tiny import T0, Db, write_run

KERNELS = "Name,Type,Accelerator Core,Start Time(us),Duration(us)\r\nAdd,Add,AI_CORE,1.5,2\r\n"


def notebook(path):
    nbformat.write(new_notebook(cells=[new_code_cell("1", outputs=[new_output("stream", text="1")])]), path)
    return path


@pytest.fixture
def run(make_profile):
    db = Db()
    db.kernel("Add", T0, 5)
    return make_profile(db)


@pytest.fixture
def exports(run, tmp_path):
    def command(name):
        def write(path):
            if main([name, str(tmp_path / "run0"), "-o", str(path)]):
                raise profnb.ProfnbError("would be lost")

        return write

    return {
        "view.csv": run.view.ops().to_csv,
        "view.html": run.view.ops().save_html,
        "table.csv": lambda path: profnb.save_table(run.op_stats(), path),
        "table.json": lambda path: profnb.save_table(run.op_stats(), path),
        "table.parquet": lambda path: profnb.save_table(run.op_stats(), path),
        "trace.json": run.trace,
        "trace.json.gz": run.trace,
        "report.html": lambda path: run.report(path),
        "notes.html": lambda path: profnb.export(notebook(tmp_path / "source.ipynb"), path),
        **{f"{name}.txt": command(name) for name in ("ops", "info", "findings")},
    }


@pytest.mark.parametrize("link", [os.symlink, os.link, shutil.copyfile])
def test_every_export_refuses_inputs_under_any_name(exports, tmp_path, link):
    (tmp_path / "kernel_details.csv").write_text(KERNELS)
    database = next(write_run(tmp_path / "closed", Db()).rglob("*.db"))
    inputs = [notebook(tmp_path / "a.ipynb"), tmp_path / "kernel_details.csv", database]
    for source in inputs:
        before = source.read_bytes()
        for name, export in exports.items():
            link(source, path := tmp_path / name)
            with pytest.raises(profnb.ProfnbError, match="would be lost"):
                export(path)
            assert path.read_bytes() == source.read_bytes() == before
            path.unlink()


def test_exporting_again_works_even_inside_a_capture(exports, tmp_path):
    folder = tmp_path / "other_ascend_pt" / "ASCEND_PROFILER_OUTPUT"
    folder.mkdir(parents=True)
    for name, export in exports.items():
        export(folder / name)
        first = (folder / name).stat().st_ino
        export(folder / name)
        assert (folder / name).stat().st_ino != first


def test_our_own_file_may_have_a_profilers_name_outside_a_capture(run, tmp_path):
    for top in (1, 2):
        profnb.save_table(run.op_stats().assign(top=top), tmp_path / "op_statistic.csv")
        run.trace(tmp_path / "trace_view.json")
    assert (tmp_path / "op_statistic.csv").read_text().endswith(",2\n")
    with pytest.raises(profnb.ProfnbError, match="change the capture"):
        run.trace(next(tmp_path.glob("run0/*/ASCEND_PROFILER_OUTPUT")) / "trace_view.json")


def test_every_real_file_is_refused_and_so_is_a_renamed_table_or_trace(data, tmp_path):
    files = [path for path in data.rglob("*") if path.is_file() and path.name not in ("README.md", "LICENSE")]
    files = [path for path in files if not {"expected", "pipeline"} & set(path.relative_to(data).parts)]
    assert len(files) > 100
    for number, file in enumerate(files):
        paths = [file]
        if not file.name.startswith(("profiler_", "communication", "info.json")):
            paths.append(tmp_path / f"{number}.out")
            with file.open("rb") as source:
                paths[1].write_bytes(source.read(100_000))
        for path in paths:
            with pytest.raises(profnb.ProfnbError, match="would be lost"):
                destination(path)


@pytest.mark.parametrize(
    "content",
    [
        f"my kernels\r\n\r\n{KERNELS}".encode("utf-8-sig"),
        KERNELS.lower().replace(",", ";").encode(),
        KERNELS.replace(",", "\t").encode("utf-16"),
        gzip.compress(KERNELS.encode()),
    ],
    ids=["title", "case", "utf-16", "gzip"],
)
def test_a_table_as_a_spreadsheet_saved_it(run, tmp_path, content):
    (path := tmp_path / "monday.csv").write_bytes(content)
    with pytest.raises(profnb.ProfnbError, match="would be lost"):
        profnb.save_table(run.op_stats(), path)


def test_conversion_replaces_no_backup_and_no_side_file_of_another_capture(tmp_path):
    source = profnb.sample("markers_only")
    backup = shutil.copytree(source, tmp_path / "backup")
    with pytest.raises(profnb.ProfnbError, match="would be lost"):
        profnb.mstx2commop(source, backup)
    for database in backup.rglob("*.db"):
        database.unlink()
    (info := next(backup.rglob("profiler_info*.json"))).write_text("{}")
    with pytest.raises(profnb.ProfnbError, match="would be lost"):
        profnb.mstx2commop(source, backup)
    assert info.read_text() == "{}" and not list(backup.rglob("*.db"))
