"""Tiny databases with a host side."""

from tests.support.tiny import Db

KINDS = {"op": 50001, "queue": 50002, "python": 50003}


class HostDb(Db):
    def op(self, name, start, end, launches=(), tid=1, kind="op", stack=(), sequence=None, backward=False):
        """`launches` are task rows; `stack` is innermost first."""
        self.ids += 1
        for task in launches:
            self.add("CONNECTION_IDS", id=self.ids, connectionId=task["connectionId"])
        for depth, frame in enumerate(stack):
            self.add("PYTORCH_CALLCHAINS", id=self.ids, stack=frame, stackDepth=depth)
        row = {"startNs": start, "endNs": end, "globalTid": tid, "name": name, "type": KINDS[kind]}
        row |= {"connectionId": self.ids if launches else None, "callchainId": self.ids if stack else None}
        return self.add("PYTORCH_API", **row, sequenceNumber=sequence, fwdThreadId=int(backward))

    def call(self, name, start, end, tid=1):
        self.ids += 1
        return self.add(
            "CANN_API", startNs=start, endNs=end, type=20000, globalTid=tid, connectionId=self.ids, name=name
        )

    def range(self, name, start, end, tid=1, domain="default", link=4_000_000_000):
        row = {"startNs": start, "endNs": end, "eventType": 2, "message": name, "globalTid": tid}
        return self.add("MSTX_EVENTS", **row, domainId=domain, connectionId=link)

    def gc(self, start, end):
        return self.add("GC_RECORD", startNs=start, endNs=end, globalTid=1)
