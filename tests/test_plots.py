"""What charts leave out, and the arguments that they refuse."""

import pytest

from profnb import ProfnbError
from profnb.topics.compare.chart import waterfall
from tests.support.tiny import Db


def db_of(**durations):
    db, start = Db().step(1, 0, sum(map(sum, durations.values()))), 0
    for op_type, each in durations.items():
        for number, duration in enumerate(each):
            db.kernel(op_type, start, duration, name=f"{op_type}{number}")
            start += duration
    return db


@pytest.mark.parametrize("top", [None, -1])
def test_operator_charts_take_top_as_the_table_does(make_profile, top):
    run = make_profile(db_of(Add=[300], Mul=[200], Cast=[100]))
    assert run.plot.ops(top=top).data[0].x == run.plot.op_spread(top=top).data[0].median == (300, 200, 100)


@pytest.mark.parametrize("chart, argument", [("ops", "top"), ("op_spread", "top"), ("op_durations", "baseline")])
def test_a_wrong_argument_is_named(make_profile, chart, argument):
    with pytest.raises(ProfnbError, match=f"{argument}='x'"):
        getattr(make_profile(db_of(Add=[300])).plot, chart)(**{argument: "x"})


def test_a_small_change_has_its_own_bars_beside_a_large_one(make_profile):
    run, base = make_profile(db_of(Add=[900_000], Mul=[130, 120])), make_profile(db_of(Add=[100], Mul=[100, 100]))
    tree = run.compare(base, by=["type", "name"])
    assert waterfall(tree, tree.loc[tree["name"] == "Mul", "node"].item()).data[0].x == (30, 20, 50)
