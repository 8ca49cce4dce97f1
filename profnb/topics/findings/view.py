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
from profnb.topics.findings import findings
from profnb.ui.blocks import Button, Controls, Group, Heading, Note
from profnb.ui.cells import Col, is_missing
from profnb.ui.page import Block, Html, Page, tag
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

COST = "The cost is per step, on the rank where it is largest."


@dataclass
class FindingCard:
    """One row of `findings`, with buttons that lead to its evidence."""

    finding: dict[str, Any]
    buttons: list[Button]

    def html(self, page: Page) -> Html:
        row = self.finding
        labels = ["estimate"] * (row["basis"] == "estimate" and row["cost_ns"] > 0)
        labels += [] if is_missing(row["part_of"]) else [f"part of {row['part_of']}"]
        labels.append(f"rank{'' if row['ranks'].isdigit() else 's'} {row['ranks']}")
        cost = tag(
            "div",
            tag("b", duration(row["cost_ns"]) if row["cost_ns"] else "–"),
            " ",
            tag("span", f"{row['share']:.1%} of a step" if row["cost_ns"] else "no time measured"),
            tag("i", style=f"--size:{min(1, row['share']):.1%}"),
            class_="pn-cost",
        )
        badges = (part for label in labels for part in (" ", tag("span", label, class_="pn-badge")))
        text = tag(
            "div",
            tag("div", tag("b", row["title"]), *badges),
            tag("div", row["evidence"]),
            tag("div", row["advice"], class_="pn-note"),
            class_="pn-finding-text",
        )
        links = tag("div", page.render(self.buttons), class_="pn-finding-links") if page.live else None
        return tag("div", cost, text, links, class_=f"pn-finding {row['basis']}")


def cards(view: ProfileView, found: pd.DataFrame, on_table: Callable[[int], object] | None = None) -> list[FindingCard]:
    def jump(row: dict[str, Any]) -> None:
        start, end = (None if is_missing(row[name]) else int(row[name]) for name in ("start_ns", "end_ns"))
        view.show_in_timeline(int(row["rank"]), start, end, row["search"])

    return [
        FindingCard(
            row,
            [Button("Timeline", partial(jump, row), f"timeline {i}")]
            * bool(row["search"] or not is_missing(row["start_ns"]))
            + ([Button("Table", partial(on_table, i), f"table {i}")] if on_table else []),
        )
        for i, row in enumerate(found.to_dict("records"))
    ]


class FindingsView(ProfileView):
    """`findings`, which is its `frame`."""

    top = traitlets.Int(8, min=1, help="How many are shown")
    opened = traitlets.Int(None, allow_none=True, help="The position of the finding whose table is open")

    @property
    def frame(self) -> pd.DataFrame:
        return findings(self.profile, self.ranks, self.steps)

    def _shown_tables(self, blocks: Any = None) -> Iterator[Any]:
        """The findings are the data of this view, not an open table."""
        return iter(()) if blocks is None else super()._shown_tables(blocks)

    def content(self) -> Iterator[Block | None]:
        pickers = Controls(self.rank_picker(), self.step_picker())
        yield pickers if pickers.controls else None
        found = self.frame
        yield Heading(
            counted(len(found), "finding"), f"by the time at stake. {COST}" if len(found) else "No rule fired."
        )
        for i, card in enumerate(cards(self, found.head(self.top), self._toggle)):
            yield card
            if i == self.opened:
                yield self._evidence(card.finding["table"], card.finding["options"])
        if len(found) > self.top:
            yield Controls(Button(f"Show {len(found) - self.top} more", lambda: setattr(self, "top", len(found))))
        unchecked: dict[str, list[str]] = {}
        for rule, option in found.attrs["skipped"].items():
            unchecked.setdefault(option, []).append(rule)
        for option, rules in unchecked.items():
            yield Note(f"Not checked without {option}: {', '.join(rules)}.")

    def _toggle(self, position: int) -> None:
        self.opened = None if position == self.opened else position

    def _evidence(self, table: str, options: str) -> Block:
        arguments = json.loads(options)
        rows = self.memo("evidence", (table, options), lambda: getattr(self.profile, table)(**arguments))
        call = f"run.{table}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"
        columns = [Col(name, "Its part" if name == "cause_ns" else "") for name in rows.dropna(axis=1, how="all")]
        on_click = self.show_span if {"rank", "start_ns", "dur_ns"} <= set(rows) else None
        shown = Table(f"{table} evidence", rows, columns, on_click, page_size=8, origin_ns=self.profile.origin_ns)
        return Group(Note(call), shown)
