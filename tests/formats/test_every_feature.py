"""Every analysis, chart, view and export on every odd capture: a result, or a ProfnbError that explains."""

import inspect
import re

import pytest

import profnb
from profnb.formats import text_files as files
from profnb.store import Store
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


def features(run):
    for prefix, owner in (("", run), ("plot.", run.plot), ("view.", run.view)):
        for name in dir(owner):
            if not name.startswith("_") and not hasattr(Store, name) and callable(method := getattr(owner, name)):
                yield prefix + name, method


def failures(run, other, folder):
    """What goes wrong, by feature. A view shows its errors instead of raising them."""
    shown, found = [], {}
    known = {"base": other, "rank": run._store.pick_ranks(None)[0], "query": "Add", "text": "Add", "search": "Add"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(base, "describe", lambda error: shown.append(error) or str(error))
        for name, method in features(run):
            parameters = inspect.signature(method).parameters.values()
            required = [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
            if set(required) - set(known):
                continue
            try:
                result = method(*(known[parameter] for parameter in required))
                if isinstance(result, base.View):
                    result.settle()
                    for mode in ("live", "static"):
                        result.render(mode)
            except Exception as error:
                shown.append(error)
            for error in shown:
                if not isinstance(error, profnb.ProfnbError) or "query failed" in str(error):
                    found[name] = repr(error)[:300]
            shown.clear()
    return found


@pytest.mark.parametrize("make", CAPTURES.values(), ids=CAPTURES)
def test_nothing_fails_unexplained(tmp_path, make):
    run = profnb.open(make(tmp_path / "capture"))
    other = profnb.open(write_export(tmp_path / "other"))
    assert len(dict(features(run))) > 50
    assert failures(run, other, tmp_path) == {}
