"""The counter tables of the SQLite export, declared once and read into `reading`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from profnb.formats.ascend_db.rows import SPEC, Db
from profnb.model.sqltext import identifier, literal


class Counter(NamedTuple):
    family: str
    values: dict[str, str]  # column: unit
    keys: str = ""  # columns that tell series apart, as `Db.rows` spells them


def _each(unit: str, columns: str) -> dict[str, str]:
    return dict.fromkeys(columns.split(), unit)


NETWORK = {
    **_each("B/s", "rxByteRate txByteRate"),
    **_each("1/s", "rxPacketRate txPacketRate"),
    **_each("", "rxErrors txErrors rxDropped txDropped"),
}
FREQUENCY = "AICORE_FREQ"
COUNTERS = {
    FREQUENCY: Counter("AI Core frequency", {"freq": "MHz"}, "dieId?"),
    "SAMPLE_PMU_TIMELINE": Counter(
        "AI Core utilisation", {"usage": "%", "freq": "MHz", "totalCycle": ""}, "coreType$ coreId"
    ),
    "NPU_MEM": Counter("NPU memory", _each("B", "hbm ddr"), "type$"),
    "HBM": Counter("HBM", {"bandwidth": "B/s"}, "hbmId type$"),
    "DDR": Counter("DDR", _each("B/s", "read write")),
    "LLC": Counter("LLC", {"hitRate": "%", "throughput": "B/s"}, "llcId mode$"),
    "ACC_PMU": Counter("Accelerator PMU", _each("", "readBwLevel writeBwLevel readOstLevel writeOstLevel"), "accId"),
    "SOC_BANDWIDTH_LEVEL": Counter("SoC bandwidth level", _each("", "l2BufferBwLevel mataBwLevel")),
    "QOS": Counter("QoS", {"bandwidth": "B/s"}, "dieId? eventName$"),
    "NIC": Counter("NIC", NETWORK, "funcId"),
    "ROCE": Counter("RoCE", NETWORK, "funcId"),
    "NETDEV_STATS": Counter(
        "Network device",
        {
            **_each("B/s", "macTxBandwidth macRxBandwidth nicTxBandwidth nicRxBandwidth"),
            **_each("B", "macTxByte macRxByte macTxBadByte macRxBadByte nicTxByte nicRxByte"),
            **_each("", "macTxPfcPkt macRxPfcPkt roceTxPkt roceRxPkt roceTxErrPkt roceRxErrPkt"),
            **_each("", "roceTxCnpPkt roceRxCnpPkt roceNewPktRty"),
        },
    ),
    "PCIE": Counter(
        "PCIe",
        {
            **_each("B/s", "txPostAvg rxPostAvg txNonpostAvg rxNonpostAvg txCplAvg rxCplAvg"),
            "txNonpostLatencyAvg": "ns",
        },
    ),
    "HCCS": Counter("HCCS", _each("B/s", "txThroughput rxThroughput")),
    "CPU_USAGE": Counter("Host CPU", {"usage": "%"}, "cpuId"),
    "HOST_MEM_USAGE": Counter("Host memory", {"usage": "%"}),
    "HOST_DISK_USAGE": Counter("Host disk", {"usage": "%", **_each("B/s", "readRate writeRate")}),
    "HOST_NETWORK_USAGE": Counter("Host network", {"usage": "%", "speed": "B/s"}),
}


def reading(db: Db, tables: Iterable[str] = COUNTERS) -> str | None:
    selects = []
    for table in tables:
        counter = COUNTERS[table]
        if units := {column: unit for column, unit in counter.values.items() if db.has(table, column)}:
            keys = "".join(f"{identifier(name)}, " for name, _, _ in SPEC.findall(counter.keys))
            rows = db.rows(table, f"timestampNs {counter.keys} {' '.join(f'{column}:real' for column in units)}")
            samples = ", ".join(
                f"{{series: concat_ws(' ', {keys}{literal(column)}), unit: {literal(unit)}, value: t.{column}}}"
                for column, unit in units.items()
            )
            selects.append(f"""SELECT rank, {literal(counter.family)} AS family, timestampNs AS ts_ns,
                unnest([{samples}], recursive := true) FROM {rows} t WHERE timestampNs > 0""")
    return " UNION ALL ".join(selects) or None


def ccu(db: Db) -> str:
    return f"SELECT rank, rowid AS event_id, name, start_ns, dur_ns FROM {db.rows('CCU', 'rowid times name$')}"
