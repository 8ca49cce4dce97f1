"""Hand-made jobs, in microseconds."""

from tests.support.tiny import T0, Db

US = 1000


def job(timeline, skew=(), shift=(), steps=()):
    """One Db per rank. `timeline[rank]` lists `("K", start, dur)` and `(group, start, end[, type[, count]])`.

    `skew` is each rank's clock error in ns, and `shift` the first number in its ops' names.
    """
    dbs = []
    for rank, events in enumerate(timeline):
        zero, counters = T0 + (skew[rank] if skew else 0), {}
        db = Db(rank, rank, host=f"node{rank}")
        for number, start, dur in steps:
            db.step(number, zero + start * US, dur * US)
        for group, start, until, *rest in events:
            if group == "K":
                db.kernel(*rest or ["MatMul"], zero + start * US, until * US)
                continue
            kind, count = [*rest, *["allReduce", 8][len(rest) :]]
            number = counters[group] = counters.get(group, (shift[rank] if shift else 0) - 1) + 1
            db.comm(f"hcom_{kind}__1_{number}_1", zero + start * US, (until - start) * US, group, count=count)
        dbs.append(db)
    return dbs
