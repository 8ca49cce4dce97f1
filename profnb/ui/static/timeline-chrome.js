// The timeline's HTML: toolbar, lane labels, tooltip and help. Users' text only ever becomes text nodes.
import { HEAD, lanesIn } from "./timeline-layout.js";

const TYPING_PAUSE_MS = 150;
const HELP = {
  "Wheel, W, S": "Zoom at the pointer",
  "Drag, A, D": "Pan",
  "Shift + wheel, ↑, ↓": "Scroll the lanes (or use the wheel over their names)",
  "Shift + drag": "Select a range of these lanes (or drag in the ruler)",
  "Double click, F": "Zoom to the selection",
  "0, Z": "Fit everything; undo a zoom",
  "[ and ]": "Follow the selection's arrows back and forth",
  "/, N, Shift + N": "Search; next and previous hit",
  M: "Mark the selection, or the time at the pointer",
  "Alt + drag": "Shift a rank in time",
  Esc: "Select nothing",
};

export function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const button = (text, title, onclick) => element("button", { title, ariaLabel: title, onclick }, text);
const group = (...children) => element("span", { className: "pn-buttons" }, ...children);

export class Chrome {
  constructor(timeline, root) {
    this.timeline = timeline;
    const part = (name, ...children) => element("div", { className: `pn-tl-${name}` }, ...children);
    this.canvas = element("canvas", { role: "img", ariaLabel: "Timeline" });
    [this.corner, this.labels, this.pins, this.tip, this.grip] = ["corner", "labels", "pins", "tip", "grip"].map((name) => part(name));
    this.scrollbar = part("scrollbar", element("div"));
    this.note = element("span", { className: "pn-note pn-tl-note" });
    this.help = part("help", ...Object.entries(HELP).flatMap(([keys, what]) => [element("b", {}, keys), element("span", {}, what)]));
    this.help.hidden = this.tip.hidden = true;
    this.side = part("side", this.labels, this.pins, this.corner);
    this.plot = part("plot", this.canvas);
    this.stage = Object.assign(part("stage", this.side, this.plot, this.scrollbar, this.tip, this.help), { tabIndex: 0 });
    this.grip.title = "Drag to change the height";
    root.append(this.toolbar(), this.stage, this.grip);
  }

  toolbar() {
    const { timeline } = this;
    const { live } = timeline.host;
    const toggle = (text, title, trait) => button(text, title, () => timeline.set({ [trait]: !timeline.state[trait] }));
    this.toggles = {
      match_case: toggle("Aa", "Match case", "match_case"),
      whole_name: toggle("Whole", "Match the whole name", "whole_name"),
      search_all: toggle("All ranks", "Search closed ranks too", "search_all"),
    };
    this.search = element("input", { type: "search", placeholder: "Search slices", ariaLabel: "Search slices" });
    this.search.oninput = () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => timeline.set({ search: this.search.value }), TYPING_PAUSE_MS);
      timeline.redraw();
    };
    this.search.onkeydown = (event) => event.key === "Enter" && !event.isComposing && this.hit(event.shiftKey ? -1 : 1);
    this.found = element("span", { className: "pn-note pn-tl-found" });
    const mode = (text, title, selects) =>
      button(text, title, () => {
        timeline.selects = selects;
        this.update();
      });
    this.modes = [mode("Pan", "Dragging pans", false), mode("Range", "Dragging selects a range", true)];
    return element(
      "div",
      { className: "pn-controls pn-tl-toolbar" },
      group(...this.modes),
      group(
        button("−", "Zoom out", () => timeline.zoom(2)),
        button("+", "Zoom in", () => timeline.zoom(0.5)),
        button("Fit", "Fit everything", () => timeline.fit()),
        button("↶", "Undo zoom", () => timeline.undo()),
      ),
      group(button("⊟", "Collapse all", () => timeline.foldAll(false)), button("⊞", "Expand all", () => timeline.foldAll(true))),
      group(this.search, ...(live ? [button("‹", "Previous hit", () => this.hit(-1)), button("›", "Next hit", () => this.hit(1))] : [])),
      group(...Object.values(this.toggles)),
      this.found,
      this.note,
      button("?", "Keys and gestures", () => (this.help.hidden = !this.help.hidden)),
    );
  }

  hit(by) {
    clearTimeout(this.typing);
    this.timeline.tell("hit", { by, search: this.search.value });
  }

  update() {
    const { state, selects, host } = this.timeline;
    for (const [trait, toggle] of Object.entries(this.toggles)) toggle.ariaPressed = state[trait];
    if (!(host.live && state.severalRanks)) this.toggles.search_all.remove();
    else this.toggles.whole_name.after(this.toggles.search_all);
    this.modes.forEach((mode, i) => (mode.ariaPressed = selects === Boolean(i)));
    this.found.textContent = host.live ? state.found : "";
    this.stage.style.height = `${state.height}px`;
  }

  drawLabels() {
    const { shown, layout, scroll, height } = this.timeline;
    const labels = (pinned) => shown.filter((line) => Boolean(line.node.pinned) === pinned).map((line) => this.label(line));
    const signature = JSON.stringify([shown.map((line) => [line.node.key, line.top]), height]);
    if (layout === this.labelled?.layout && signature === this.labelled.signature) return;
    this.labelled = { layout, signature };
    this.labels.replaceChildren(...labels(false));
    this.pins.replaceChildren(...labels(true));
    this.pins.style.height = `${layout.bodyTop}px`;
    this.scrollbar.style.marginTop = `${layout.bodyTop}px`;
    this.scrollbar.firstChild.style.height = `${layout.height}px`;
    if (Math.abs(this.scrollbar.scrollTop - scroll) >= 1) this.scrollbar.scrollTop = scroll;
  }

  label({ node, level, open, top, height }) {
    const { timeline } = this;
    const isLane = "track" in node;
    const folds = isLane ? node.rows > 1 : Boolean(node.children?.length || node.needs?.length);
    const note = node.note ?? (isLane && folds && !open ? `${node.rows} rows` : "");
    const act = (text, title, action) =>
      button(text, `${title} ${node.label}`, (event) => {
        event.stopPropagation();
        action();
      });
    const tracks = [...lanesIn(node)].map((lane) => lane.track);
    const label = element(
      "div",
      { className: `pn-tl-label ${isLane ? "lane" : node.waiting ? "waiting" : level ? "group" : "rank"}`, title: `${node.label} ${note}`.trim() },
      element("i", {}, folds && (open ? "▾" : "▸")),
      element("span", {}, node.waiting && !timeline.host.live ? "More is not in this page" : node.label),
      element("small", {}, note),
      timeline.host.live && isLane && act(node.pinned ? "Unpin" : "Pin", node.pinned ? "Unpin" : "Pin", () => timeline.pin(node.track, !node.pinned)),
      timeline.host.live && level > 0 && tracks.length > 0 && act("Hide", "Hide", () => timeline.set({ hidden: [...timeline.state.hidden, ...tracks] })),
    );
    Object.assign(label.style, { top: `${top}px`, height: `${height}px`, paddingLeft: `${2 + 10 * level}px` });
    label.dataset.key = node.key;
    if (folds) Object.assign(label, { ariaExpanded: open, onclick: () => timeline.fold({ [node.key]: !open }) });
    return label;
  }

  drawCorner(base) {
    const { shown, tree } = this.timeline;
    const first = shown.find((line) => !line.node.pinned);
    const rank = first?.level ? tree.ranks.find((node) => node.rank === first.rank).label : "";
    const texts = [tree.ranks.length ? `Overview of ${tree.ranks[0].label.toLowerCase()}` : "", rank, base];
    if (this.corner.textContent !== texts.join("")) this.corner.replaceChildren(...texts.map((text) => element("span", {}, text)));
    this.corner.style.height = `${HEAD}px`;
  }

  // Beside a point of the plot, on whichever side has room.
  showTip(point, title, ...lines) {
    this.tip.hidden = !title;
    if (!title) return;
    this.tip.replaceChildren(element("b", {}, title), ...lines.filter(Boolean).map((text) => element("span", {}, text)));
    const [x, { offsetWidth: width, offsetHeight: height }] = [this.side.offsetWidth + point.x, this.tip];
    const left = x + 14 + width > this.stage.clientWidth ? Math.max(0, x - 10 - width) : x + 14;
    const top = point.y + 16 + height > this.stage.clientHeight ? point.y - 10 - height : point.y + 16;
    Object.assign(this.tip.style, { left: `${left}px`, top: `${top}px` });
  }
}
