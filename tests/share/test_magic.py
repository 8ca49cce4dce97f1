import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import profnb
from tests.support.tiny import T0, Db


def test_profnb_sql(make_profile, tmp_path):
    db = Db()
    db.kernel("Add", T0, 5)
    db.kernel("it's", T0 + 9, 7)
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}), ipython_dir=str(tmp_path))
    shell.extension_manager.load_extension("profnb")

    def sql(line, query):
        return shell.run_cell_magic("profnb_sql", line, query).values.tolist()

    with pytest.raises(profnb.ProfnbError, match="Open one first"):
        sql("", "SELECT 1")
    shell.push({"run": make_profile(db), "wanted": "it's"})
    assert sql("-o kept", "SELECT dur_ns, '$5' FROM kernel WHERE name = $wanted") == [[7, "$5"]]
    assert shell.user_ns["kept"]["dur_ns"].tolist() == [7]
    with pytest.raises(profnb.ProfnbError, match="no variable 'other'"):
        sql("", "SELECT $other")
    shell.push({"base": make_profile(db)})
    with pytest.raises(profnb.ProfnbError, match="one of: run, base"):
        sql("", "SELECT 1")
    assert sql("base --raw", "SELECT count(*) FROM TASK") == [[0, 2]]
