"""The counter tables of the SQLite export, declared once and read into `reading`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from profnb.formats.ascend_db.fields import Known
from profnb.formats.sqlite.fields import Field, Integer, Real, StringId
from profnb.formats.sqlite.rows import Db
from profnb.model.sqltext import identifier, literal


class Counter(NamedTuple):
    family: str
    units: dict[str, str]  # of each column that holds values
    keys: Sequence[Field] = ()  # the columns that tell series apart


def _each(unit: str, *columns: str) -> dict[str, str]:
    return dict.fromkeys(columns, unit)


NETWORK = {
    **_each("B/s", "rxByteRate", "txByteRate"),
    **_each("1/s", "rxPacketRate", "txPacketRate"),
    **_each("", "rxErrors", "txErrors", "rxDropped", "txDropped"),
}
FREQUENCY = "AICORE_FREQ"
COUNTERS = {
    FREQUENCY: Counter("AI Core frequency", {"freq": "MHz"}, [Known("dieId")]),
    "SAMPLE_PMU_TIMELINE": Counter(
        "AI Core utilisation",
        {"usage": "%", "freq": "MHz", "totalCycle": ""},
        [StringId("coreType"), Integer("coreId")],
    ),
    "NPU_MEM": Counter("NPU memory", _each("B", "hbm", "ddr"), [StringId("type")]),
    "HBM": Counter("HBM", {"bandwidth": "B/s"}, [Integer("hbmId"), StringId("type")]),
    "DDR": Counter("DDR", _each("B/s", "read", "write")),
    "LLC": Counter("LLC", {"hitRate": "%", "throughput": "B/s"}, [Integer("llcId"), StringId("mode")]),
    "ACC_PMU": Counter(
        "Accelerator PMU", _each("", "readBwLevel", "writeBwLevel", "readOstLevel", "writeOstLevel"), [Integer("accId")]
    ),
    "SOC_BANDWIDTH_LEVEL": Counter("SoC bandwidth level", _each("", "l2BufferBwLevel", "mataBwLevel")),
    "QOS": Counter("QoS", {"bandwidth": "B/s"}, [Known("dieId"), StringId("eventName")]),
    "NIC": Counter("NIC", NETWORK, [Integer("funcId")]),
    "ROCE": Counter("RoCE", NETWORK, [Integer("funcId")]),
    "NETDEV_STATS": Counter(
        "Network device",
        {
            **_each("B/s", "macTxBandwidth", "macRxBandwidth", "nicTxBandwidth", "nicRxBandwidth"),
            **_each("B", "macTxByte", "macRxByte", "macTxBadByte", "macRxBadByte", "nicTxByte", "nicRxByte"),
            **_each("", "macTxPfcPkt", "macRxPfcPkt", "roceTxPkt", "roceRxPkt", "roceTxErrPkt", "roceRxErrPkt"),
            **_each("", "roceTxCnpPkt", "roceRxCnpPkt", "roceNewPktRty"),
        },
    ),
    "PCIE": Counter(
        "PCIe",
        {
            **_each("B/s", "txPostAvg", "rxPostAvg", "txNonpostAvg", "rxNonpostAvg", "txCplAvg", "rxCplAvg"),
            "txNonpostLatencyAvg": "ns",
        },
    ),
    "HCCS": Counter("HCCS", _each("B/s", "txThroughput", "rxThroughput")),
    "CPU_USAGE": Counter("Host CPU", {"usage": "%"}, [Integer("cpuId")]),
    "HOST_MEM_USAGE": Counter("Host memory", {"usage": "%"}),
    "HOST_DISK_USAGE": Counter("Host disk", {"usage": "%", **_each("B/s", "readRate", "writeRate")}),
    "HOST_NETWORK_USAGE": Counter("Host network", {"usage": "%", "speed": "B/s"}),
}


def reading(db: Db, tables: Iterable[str] = COUNTERS) -> str | None:
    selects = [select for table in tables if (select := _samples(db, table))]
    return " UNION ALL ".join(selects) or None


def _samples(db: Db, table: str) -> str | None:
    """A sample for each row and value. Its series is named by the row's keys and the value's column."""
    counter = COUNTERS[table]
    units = {column: unit for column, unit in counter.units.items() if db.has(table, column)}
    if not units:
        return None
    keys = {f"key{number}": key for number, key in enumerate(counter.keys)}
    values = {column: Real(column) for column in units}
    rows = db.rows(table, {"ts_ns": Integer("timestampNs"), **keys, **values})
    samples = []
    for column, unit in units.items():
        series = f"concat_ws(' ', {', '.join([*keys, literal(column)])})"
        samples.append(f"{{series: {series}, unit: {literal(unit)}, value: t.{identifier(column)}}}")
    return f"""SELECT rank, {literal(counter.family)} AS family, ts_ns,
        unnest([{", ".join(samples)}], recursive := true)
        FROM {rows} t WHERE ts_ns > 0"""
