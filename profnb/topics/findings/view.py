"""The findings, each with a way to its evidence."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import traitlets

from profnb.model.units import counted, duration
from profnb.query.analysis import ANALYSES
from profnb.query.place import Place
from profnb.store import Selection, Store
from profnb.topics.findings.listing import NOTHING, findings, leading, nested
from profnb.ui.blocks import Button, Controls, Group, Heading, Note, Notes, Toggle
from profnb.ui.cells import Col, is_missing
from profnb.ui.page import Block, Html, Page, tag
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

Row = dict[str, Any]
LABELS = {"cause_ns": "Its part"}
HIDDEN_COLUMNS = ("finding", "task_id", "op_id")


@dataclass
class FindingCard:
    """One row of `nested`, with buttons that lead to its evidence."""

    finding: Row
    buttons: list[Button]

    def html(self, page: Page) -> Html:
        row = self.finding
        text = tag(
            "div",
            tag("div", tag("b", row["title"]), *self._badges()),
            tag("div", row["evidence"]),
            tag("div", tag("em", "Symptoms: "), row["symptoms"]) if row["symptoms"] else None,
            tag("div", row["advice"], class_="pn-note"),
            class_="pn-finding-text",
        )
        links = tag("div", page.render(self.buttons), class_="pn-finding-links") if page.live else None
        kind = f"{row['basis']} nested" if row["is_nested"] else row["basis"]
        return tag("div", self._gain(), text, links, class_=f"pn-finding {kind}")

    def _gain(self) -> Html:
        row = self.finding
        if row["gain_ns"]:
            amount, meaning = duration(row["gain_ns"]), f"gain, {row['gain_share']:.1%} of a step"
        else:
            amount, meaning = "–", "no gain in time"
        bar = tag("i", style=f"--size:{min(1, row['gain_share']):.1%}")
        return tag("div", tag("b", amount), " ", tag("span", meaning), bar, class_="pn-cost")

    def _badges(self) -> Iterator[Html | str]:
        row, labels = self.finding, []
        if not is_missing(row["part_of"]):
            labels.append(f"part of {row['part_of']}")
        if row["basis"] == "estimate" and row["gain_ns"]:
            labels.append("estimate")
        labels.append(f"{'rank' if row['ranks'].isdigit() else 'ranks'} {row['ranks']}")
        for label in labels:
            yield " "
            yield tag("span", label, class_="pn-badge")


def evidence(store: Store, finding: Row) -> pd.DataFrame:
    return ANALYSES[finding["table"]](store, **json.loads(finding["options"]))


def _jump(view: ProfileView, finding: Row) -> None:
    """To the finding's place, and from there through the other rows of its evidence."""
    if finding["table"] == "finding_rows":
        view.show_rows(evidence(view.profile, finding), finding["title"])
        return
    place = Place.of(finding)
    if not is_missing(finding["row_table"]):
        place = place._replace(table=finding["row_table"], row_id=int(finding["row_id"]))
    view.show_places([place], title=finding["title"])


def card(view: ProfileView, finding: Row, on_table: Callable[[str], object] | None = None) -> FindingCard:
    name, buttons = finding["finding"], []
    if not is_missing(finding["start_ns"]):
        buttons.append(Button("Timeline", partial(_jump, view, finding), f"timeline {name}"))
    if on_table:
        buttons.append(Button("Table", partial(on_table, name), f"table {name}"))
    return FindingCard(finding, buttons)


def top_findings(view: ProfileView, found: pd.DataFrame, where_the_rest_is: str) -> Iterator[Block]:
    """The top three, with what they gain together."""
    top = leading(found)
    rest = f"{len(top)} of {len(found)}. {where_the_rest_is}" if len(top) < len(found) else ""
    summary = found.attrs["summary"]
    yield Heading("Top findings", (f"{summary} {rest}" if len(found) else f"{NOTHING} {summary}").strip())
    for finding in nested(top):
        yield card(view, finding)


class FindingsView(ProfileView):
    """What makes the steps slow, by what each fix would gain. Its `frame` is that of `findings`."""

    top = traitlets.Int(8, min=1)
    minor = traitlets.Bool(False)
    opened = traitlets.Unicode(None, allow_none=True)

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        top: int = 8,
        minor: bool = False,
        opened: str | None = None,
        **options: Any,
    ) -> None:
        """Args:
        ranks, steps: those to examine; by default all.
        top: how many findings are shown.
        minor: also show those that gain under 0.5 % of a step.
        opened: the `finding` whose table is open.
        """
        super().__init__(profile, ranks=ranks, steps=steps, top=top, minor=minor, opened=opened, **options)

    @property
    def frame(self) -> pd.DataFrame:
        return findings(self.profile, **self.selection, minor=self.minor)

    def _shown_tables(self, blocks: Any = None) -> Iterator[Any]:
        """The findings are the data of this view, not an open table."""
        return iter(()) if blocks is None else super()._shown_tables(blocks)

    def content(self) -> Iterator[Block | None]:
        minor = Toggle("minor", "Minor findings", "Also those that gain under 0.5 % of a step")
        yield Controls(self.rank_picker(), self.step_picker(), minor)
        found = self.frame
        if len(found):
            yield Heading(counted(len(found), "finding"), f"by what a step would gain. {found.attrs['summary']}")
        else:
            yield Heading("No findings", f"{NOTHING} {found.attrs['summary']}".strip())
        for finding in nested(found)[: self.top]:
            yield card(self, finding, self._toggle)
            if finding["finding"] == self.opened:
                yield self._evidence(finding)
        if len(found) > self.top:
            yield Controls(Button(f"Show {len(found) - self.top} more", lambda: setattr(self, "top", len(found))))
        yield Notes(found)
        unchecked: dict[str, list[str]] = {}
        for rule, lack in found.attrs["skipped"].items():
            unchecked.setdefault(lack, []).append(rule)
        for lack, rules in unchecked.items():
            yield Note(f"Not checked: {', '.join(rules)}. That needs {lack}.")

    def _toggle(self, name: str) -> None:
        self.opened = None if name == self.opened else name

    def _evidence(self, finding: Row) -> Block:
        table, options = finding["table"], finding["options"]
        rows = self.memo("evidence", (table, options), lambda: evidence(self.profile, finding))
        arguments = ", ".join(f"{name}={value!r}" for name, value in json.loads(options).items())
        names = [name for name in rows.dropna(axis=1, how="all") if name not in HIDDEN_COLUMNS]
        has_places = {"rank", "start_ns", "dur_ns"} <= set(names)
        shown = Table(
            f"evidence of {finding['finding']}",
            rows,
            [Col(name, LABELS.get(name, "")) for name in names],
            (lambda row: self.show_rows(rows, finding["title"], at=row)) if has_places else None,
            page_size=8,
            origin_ns=self.profile.origin_ns,
        )
        return Group(Note(f"run.{table}({arguments})"), shown)
