"""Every analysis, chart, view and export answers on every odd capture, unless `REFUSALS` says why not."""

import inspect
import re

import pandas as pd
import pytest

import profnb
from profnb.formats import text_files as files
from profnb.ui import base
from tests.formats import odd
from tests.formats.traces import HEADER, US0, ascend_events, gpu_trace, kernel_rows, write, write_export

pytestmark = pytest.mark.filterwarnings("ignore::profnb.errors.ProfnbWarning")


def database(make):
    return lambda folder: make().save(folder / "a.db")


def listed(*lines):
    return lambda folder: write(folder / "kernel_details.csv", list(lines))


def destroyed(folder):
    lines = [*kernel_rows(), f"1,N/A,hcom_allReduce__1_0_1,hcom_allReduce_,HCCL,{US0}.123\t,9,0,N/A"]
    return listed(HEADER, *(re.sub(r"\d{16}\.123\t", "1.73641E+15", line) for line in lines))(folder)


def gpus(folder):
    for rank in (0, 1):
        write(folder / f"{rank}.pt.trace.json", gpu_trace(rank))
    return folder


def large_and_bare(folder):
    """Too large to look at in full, so it is taken to have tables that turn out empty."""
    events = [event for event in ascend_events(1) if event.get("cat") == "cpu_op" and "#" not in event["name"]]
    return write(folder / "trace_view.json", [{"ph": "M", "args": {"pad": " " * files.WHOLE_BYTES}}, *events])


def unlike_ranks(folder):
    write(write_export(folder / "a_ascend_pt").parent / "profiler_info_1.json", {})
    odd.host_only().save(folder / "b_ascend_pt" / "ASCEND_PROFILER_OUTPUT" / "ascend_pytorch_profiler_0.db")
    return folder


CAPTURES = {
    **{
        make.__name__: database(make)
        for make in (odd.host_only, odd.device_only, odd.no_kernels, odd.replayed, odd.several_devices, odd.dirty)
    },
    "bare_list": listed("Name,Start Time(us),Duration(us)", "Add,0,1.5", "Mul,2,1"),
    **{make.__name__: make for make in (destroyed, gpus, large_and_bare, unlike_ranks)},
}


NO_TIMES, NO_DATABASE = "start times", "needs a SQLite export"
NO_WORK = ["no device work", "no kernel and no communication op"]
#: The only reasons for which a feature may refuse each capture.
REFUSALS = {
    "host_only": NO_WORK,
    "bare_list": [NO_DATABASE],
    "destroyed": [NO_DATABASE, NO_TIMES],
    "gpus": [NO_DATABASE],
    "large_and_bare": [NO_DATABASE, *NO_WORK],
    "unlike_ranks": [NO_DATABASE],
}
#: What each capture must answer with rows, and not merely with an empty frame.
DEVICE = {"op_stats", "op_calls", "kernels", "op_durations", "device_time", "attribution", "kernel_efficiency", "mfu"}
TIMED = {"step_breakdown", "critical_path", "critical_time", "what_if", "tracks", "slices", "layout"}
ROWS = {
    "host_only": {"host_ops", "tracks", "slices"},
    "no_kernels": {"step_breakdown", "tracks", "slices"},
    "destroyed": DEVICE | {"compare"},
    "large_and_bare": {"host_ops", "tracks", "slices"},
}


def features(run):
    for prefix, owner in (("", run), ("plot.", run.plot), ("view.", run.view)):
        for name in dir(owner):
            if not name.startswith("_") and not isinstance(getattr(type(owner), name), property):
                yield prefix + name, getattr(owner, name)


def arguments(run, other, name, method):
    """Those that a feature needs; None only where the capture has no such thing to ask about."""
    if name in ("compare", "plot.compare", "view.compare"):
        return [other]
    if name in ("sql", "raw_sql"):
        return ["FROM kernel" if name == "sql" else "SELECT count(*) FROM STRING_IDS"]
    if name == "collective":
        return run.collectives()["collective"].tolist()[:1] or None
    if name == "slice_detail":
        return run.slices()["slice_id"].tolist()[:1] or None
    if name == "range_stats":
        return [run.origin_ns, run.origin_ns + 10**9]
    known = {"rank": run.ranks["rank"][0], "text": "Add", "names": ["Add"]}
    parameters = inspect.signature(method).parameters.values()
    return [known[p.name] for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("capture", CAPTURES)
def test_every_feature_answers(tmp_path, monkeypatch, capture):
    run, other = profnb.open(CAPTURES[capture](tmp_path / "capture")), profnb.open(write_export(tmp_path / "other"))
    errors, refused, with_rows = [], {}, set()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(base, "describe", lambda error: errors.append(error) or str(error))  # a view shows its errors
    for name, method in features(run):
        try:
            given = arguments(run, other, name, method)
            options = {"rank": 0} if name == "find_rank" else {}
            result = None if given is None else method(*given, **options)
            if isinstance(result, base.View):
                result.settle()
                result.render("live"), result.render("static")
            elif isinstance(result, pd.DataFrame) and len(result):
                with_rows.add(name)
        except profnb.ProfnbError as error:
            errors.append(error)
        for error in errors:
            if not (
                isinstance(error, profnb.ProfnbError) and any(why in str(error) for why in REFUSALS.get(capture, ()))
            ):
                refused[name] = repr(error)[:300]
        errors.clear()
    assert refused == {}
    assert ROWS.get(capture, DEVICE | TIMED | {"compare"}) - with_rows == set()
