"""Whatever the bytes, reading them gives rows or a ProfnbError."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import profnb
from profnb.formats import text_files as files
from profnb.formats.chrome import batches as chrome
from profnb.model import TABLES
from tests.formats import odd
from tests.formats.traces import HEADER, ascend_events, event, gpu_trace, kernel_rows, write, write_export

pytestmark = pytest.mark.filterwarnings("ignore::profnb.errors.ProfnbWarning")
ODD_TEXT = ["", "N/A", "-1", "1e99", "1e-9", "9" * 19, "9" * 40, "nan", "1,5", "1.234,5", "'", '"', "\\", "\0", "a\nb"]
SPLICES = st.sampled_from([text.encode() for text in [*ODD_TEXT, *"[]{},;:\r", "null"]]) | st.binary(max_size=4)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), SPLICES), min_size=1, max_size=4)
VALUES = st.recursive(
    st.sampled_from([*ODD_TEXT, None, True, -1, 0, 2**63 - 1, 2**64, 1e300, 0.5]) | st.text('[]{}\\",a é'),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text('a"\\]~/', max_size=3), inner, max_size=2),
    max_leaves=4,
)


def edited(content, edits):
    for place, removed, added in edits:
        at = int(place * len(content))
        content = content[:at] + added + content[at + removed :]
    return content


def read_all(path):
    """A message about a failed query would be no help: it must be about the file."""
    try:
        run = profnb.open(path)
        for name, table in TABLES.items():
            if table.recorded_by and run._store.has(name):
                run._store.arrow(f"FROM {name}")
    except profnb.ProfnbError as error:
        assert "query failed" not in str(error)
        assert "cache" not in str(error)


@given(edits=EDITS)
def test_lists_of_kernels(tmp_path_factory, edits):
    header = f"Device_id,{HEADER},aic_mac_time(us)"
    content = "\n".join([header, *(f"0,{row},1.5" for row in kernel_rows())]).encode()
    (path := tmp_path_factory.mktemp("fuzz") / "kernel_details.csv").write_bytes(edited(content, edits))
    read_all(path)


@settings(max_examples=15)
@given(edits=EDITS)
def test_bytes_of_a_trace(tmp_path_factory, edits):
    content = json.dumps(ascend_events(1)).encode()
    (path := tmp_path_factory.mktemp("fuzz") / "trace_view.json").write_bytes(edited(content, edits))
    read_all(path)


@settings(max_examples=10)
@given(on_gpu=st.booleans(), data=st.data())
def test_values_in_a_trace(tmp_path_factory, on_gpu, data):
    counter = {**event("HBM 0/Read", 5000, 0, 5, 0, **{"Read(MB/s)": 1.5}), "ph": "C"}
    trace = gpu_trace() if on_gpu else {"traceEvents": [*ascend_events(1), counter]}
    for row in trace["traceEvents"]:
        holder = row["args"] if row.get("args") and data.draw(st.booleans()) else row
        if data.draw(st.booleans()):
            holder[data.draw(st.sampled_from(sorted(holder)))] = data.draw(VALUES)
    read_all(write(tmp_path_factory.mktemp("fuzz") / "trace.json", trace))


SIDE_FILES = {
    "memory_record.csv": "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB)\nPTA,17364.5\t,1.5,2.0\n",
    "operator_memory.csv": "Name,Size(KB),Allocation Time(us),Release Time(us)\naten::mm,0.5,17364.5,17365.5\n",
    "step_trace_time.csv": "Step,Computing,Preparing\n1,40.5,110.0\n",
    "communication.json": '{"step1": {"collective": {"hcom_allReduce__586_0_1@17522688603477080586": {}}}}',
    "../profiler_info_0.json": '{"config": {"experimental_config": {"_profiler_level": "Level1"}}, "rank_id": 0}',
    "../profiler_metadata.json": '{"parallel_group_info": {"group_name_3": {"global_ranks": [0, 1]}}}',
}


@settings(max_examples=10)
@given(edits=EDITS)
def test_side_files(tmp_path_factory, edits):
    output = write_export(tmp_path_factory.mktemp("fuzz"))
    (output / "trace_view.json").unlink()
    for name, text in SIDE_FILES.items():
        (output / name).write_bytes(edited(text.encode(), edits))
    read_all(output.parent)


@given(damage=st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), min_size=1, max_size=20))
def test_bytes_of_a_database(tmp_path_factory, damage):
    path = odd.replayed().save(tmp_path_factory.mktemp("fuzz") / "a.db")
    content = bytearray(path.read_bytes())
    used = [at for at, byte in enumerate(content) if byte]
    for place, byte in damage:
        content[used[int(place * len(used))]] = byte
    path.write_bytes(content)
    with suppress(profnb.ProfnbError):
        profnb.open(path).problems()


@settings(max_examples=60)
@given(events=st.lists(st.dictionaries(st.text('a"\\', max_size=2), VALUES, max_size=3)), size=st.integers(1, 50))
def test_batches_are_the_events_that_the_json_module_sees(tmp_path_factory, events, size):
    path = write(tmp_path_factory.getbasetemp() / "batches.json", events)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chrome, "BATCH_BYTES", size)
        patch.setattr(files, "WHOLE_BYTES", size)
        found = [json.loads(b"[%b]" % batch.events) for batch in chrome.batches(path, False, [])]
    assert [row for batch in found for row in batch] == events
