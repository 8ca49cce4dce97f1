import re
from xml.etree import ElementTree

import numpy as np
import plotly.express as px
import plotly.graph_objects as go
import pytest

from profnb.ui import theme
from profnb.ui.svg import MAX_CHARACTERS, svg

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = "</text><script>alert(1)</script> & $x$ \x01"


def texts(figure):
    return {text.text: text.attrib for text in ElementTree.fromstring(svg(figure)).iter(f"{SVG}text")}


def boxes(figure, colour):
    """Left, top, right and bottom in pixels."""
    paths = (path for path in ElementTree.fromstring(svg(figure)).iter(f"{SVG}path") if path.get("fill") == colour)
    found = (box for path in paths for box in re.findall(r"M(\d+) (\d+)H(\d+)V(\d+)", path.get("d")))
    return sorted(tuple(int(number) / 2 for number in box) for box in found)


def x_of(figure, tick):
    return float(texts(figure)[tick]["x"])


def test_stacked_bars_end_at_their_ticks():
    parts = [{"type": "bar", "orientation": "h", "y": ["a"], "x": [x]} for x in (20, 40)]
    figure = theme.figure(parts, "", barmode="stack")
    ((start, _, middle, _),), ((joint, _, end, _),) = boxes(figure, theme.PALETTE[0]), boxes(figure, theme.PALETTE[1])
    assert [start, middle, joint, end] == pytest.approx([x_of(figure, t) for t in ("0", "20", "20", "60")], abs=1)


def test_waterfall_steps_follow_one_another():
    measures = ["absolute", "relative", "relative", "total"]
    trace = {"type": "waterfall", "orientation": "h", "y": list("abcd"), "x": [40, 20, -20, None], "measure": measures}
    figure = theme.figure([trace], "")
    spans = {c: [(b[0], b[2]) for b in boxes(figure, c)] for c in (theme.WORSE, theme.BETTER, theme.BLUE)}
    for colour, ticks in {theme.WORSE: ["40 60"], theme.BETTER: ["40 60"], theme.BLUE: ["0 40", "0 40"]}.items():
        expected = [[x_of(figure, tick) for tick in pair.split()] for pair in ticks]
        assert np.allclose(spans[colour], expected, atol=1)


def test_log_axis_and_box():
    quartiles = {"q1": [10], "median": [30], "q3": [100], "lowerfence": [1], "upperfence": [1000]}
    figure = theme.figure([{"type": "box", "orientation": "h", "y": ["a"], **quartiles}], "", xaxis={"type": "log"})
    ((left, _, right, _),) = boxes(figure, theme.PALETTE[0])
    assert [left, right] == pytest.approx([x_of(figure, "10"), x_of(figure, "100")], abs=1)


def test_icicle_widths_are_shares():
    tree = {"labels": ["all", "a", "b"], "parents": ["", "all", "all"], "values": [4, 3, 1], "branchvalues": "total"}
    figure = theme.figure([{"type": "icicle", "tiling": {"orientation": "v"}, **tree}], "")
    widths = [float(rect.get("width")) + 1 for rect in ElementTree.fromstring(svg(figure)).iter(f"{SVG}rect")]
    assert np.divide(widths, widths[0]).tolist() == pytest.approx([1, 0.75, 0.25], abs=0.01)


def test_one_spike_survives_reduction():
    line = np.zeros(50_000)
    line[12_345] = 100
    figure = theme.figure([{"type": "scatter", "y": line}], "")
    path = next(p for p in ElementTree.fromstring(svg(figure)).iter(f"{SVG}path") if p.get("fill") == "none")
    top = min(map(float, path.get("d")[1:].split()[1::2]))
    assert top == pytest.approx(float(texts(figure)["100"]["y"]) - 4, abs=1)

    cells = np.zeros((300, 500))
    cells[123, 456] = 1
    assert len(boxes(theme.figure([{"type": "heatmap", "z": cells}], ""), theme.SEQUENTIAL[-1][1])) == 1


@pytest.mark.parametrize("kind", ["bar", "scatter", "heatmap"])
def test_size_is_bounded(kind):
    noise = np.random.default_rng(0).random
    data = {"z": noise((200, 200))} if kind == "heatmap" else {"x": noise(20_000), "y": noise(20_000)}
    picture = svg(theme.figure([{"type": kind, **data}], "Noise"))
    assert 2_000 < len(picture) <= MAX_CHARACTERS


def test_names_stay_text():
    name = theme.plain(HOSTILE)
    figure = theme.figure([{"type": "bar", "orientation": "h", "y": [name], "x": [1]}], f"Title {HOSTILE}")
    shown = HOSTILE.replace("\x01", "\ufffd")
    assert {shown, f"Title {shown}"} <= texts(figure).keys()


@pytest.mark.parametrize(
    "trace",
    [go.Bar(), go.Scatter(x=[None], y=[None]), go.Heatmap(z=[[None]]), go.Box(), go.Icicle(), go.Histogram(x=[])],
)
def test_empty_traces(trace):
    assert "Title" in texts(theme.figure([trace], "Title"))


def test_other_figures():
    assert {"2026-01-02", "day"} <= texts(px.line(x=["2026-01-01", "2026-01-09"], y=[1, 2], labels={"x": "day"})).keys()
    assert any("JupyterLab" in text for text in texts(px.violin(y=[1, 2, 3])))
