// The timeline's HTML: toolbar, lane labels, markers, tooltip and help. Users' text only ever becomes text nodes.
import { HEAD, lanesIn } from "./timeline-layout.js";

const LABEL_HEIGHT = 20;
const LISTED_MARKERS = 20;
const TIP_CHARACTERS = 300;
const HELP = {
  "Wheel, W, S": "Zoom at the pointer",
  "Drag, A, D": "Pan",
  "Shift + wheel, ↑, ↓": "Scroll the lanes",
  "Shift + drag": "Add up a range of these lanes",
  "Double click, F": "Zoom to the selection",
  "0, Z": "Fit everything; undo a zoom",
  "[ and ]": "Follow the selection's arrows",
  ", and .": "Previous and next place of a jump or path",
  "/, N, Shift + N": "Search; next and previous hit",
  M: "Mark the selection, or the pointer's time",
  "Alt + drag": "Shift a rank in time",
  Esc: "Select nothing",
};

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const part = (name, ...children) => element("div", { className: `pn-tl-${name}` }, ...children);
const button = (text, title, onclick) => element("button", { title, ariaLabel: title, onclick }, text);
const group = (...children) => element("span", { className: "pn-buttons" }, ...children);

export class Chrome {
  constructor(timeline, root) {
    this.timeline = timeline;
    for (const name of ["corner", "labels", "pins", "tip", "grip", "markers"]) this[name] = part(name);
    this.canvas = element("canvas", { role: "img", ariaLabel: "Timeline" });
    this.scrollbar = part("scrollbar", element("div"));
    this.help = part("help", ...Object.entries(HELP).map(([keys, what]) => element("div", {}, element("b", {}, keys), what)));
    this.help.hidden = this.tip.hidden = true;
    this.side = part("side", this.labels, this.pins, this.corner);
    this.plot = part("plot", this.canvas);
    this.stage = part("stage", this.side, this.plot, this.scrollbar, this.tip);
    this.stage.tabIndex = 0;
    this.grip.title = "Drag to change the height";
    root.append(this.toolbar(), this.help, this.stage, this.grip, this.markers);
  }

  toolbar() {
    const { timeline } = this;
    const { search } = timeline;
    const toggle = (text, title, trait) => button(text, title, () => timeline.set({ [trait]: !timeline.state[trait] }));
    this.toggles = {
      match_case: toggle("Aa", "Match case", "match_case"),
      whole_name: toggle("Whole", "Match the whole name", "whole_name"),
      search_all: toggle("All ranks", "Search closed ranks too", "search_all"),
    };
    const mode = (text, title, selects) =>
      button(text, title, () => {
        timeline.selects = selects;
        this.update();
      });
    this.modes = [mode("Pan", "Dragging pans", false), mode("Range", "Dragging selects a range", true)];
    this.found = element("span", { className: "pn-note pn-tl-found" });
    this.note = element("span", { className: "pn-note pn-tl-note" });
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
      group(search.box, button("‹", "Previous hit", () => search.step(-1)), button("›", "Next hit", () => search.step(1))),
      group(...Object.values(this.toggles)),
      this.found,
      this.note,
      button("?", "Keys and gestures", () => (this.help.hidden = !this.help.hidden)),
    );
  }

  update() {
    const { state, selects, host, search } = this.timeline;
    for (const [trait, toggle] of Object.entries(this.toggles)) toggle.ariaPressed = state[trait];
    if (host.live && state.severalRanks) this.toggles.whole_name.after(this.toggles.search_all);
    else this.toggles.search_all.remove();
    this.modes[0].ariaPressed = !selects;
    this.modes[1].ariaPressed = selects;
    this.found.textContent = search.summary;
    this.drawMarkers();
  }

  drawNote() {
    const { failure, fetcher, flows, state } = this.timeline;
    const waiting = fetcher.isSlow && "Waiting for the kernel, which is busy…";
    this.note.textContent = this.note.title = failure || waiting || flows?.note || state.note || "";
    this.note.classList.toggle("error", Boolean(failure));
  }

  drawMarkers() {
    const { markers } = this.timeline.state;
    const listed = JSON.stringify(markers);
    if (listed === this.listedMarkers) return;
    this.listedMarkers = listed;
    if (this.markers.contains(document.activeElement)) this.stage.focus({ preventScroll: true });
    this.markers.replaceChildren(...markers.map((marker, index) => this.marker(marker, index)).slice(-LISTED_MARKERS));
  }

  marker({ name, span }, index) {
    const { timeline } = this;
    const { live } = timeline.host;
    // With its time, so that Python ignores an edit of a marker that has gone meanwhile.
    const edit = (change) => timeline.tell("edit_marker", { index, time: span[0], ...change });
    const box = element("input", { type: "text", value: name, size: 12, ariaLabel: "Marker", readOnly: !live });
    box.addEventListener("change", () => edit({ name: box.value }));
    box.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && this.stage.focus({ preventScroll: true }));
    const go = () => timeline.zoomTo(span, span[1] > span[0] ? undefined : timeline.span / 2);
    // The second half of a double click lands on the marker that has moved up.
    const remove = (event) => event.detail <= 1 && edit({ remove: true });
    return group(box, button("Go", `Go to ${name}`, go), live && button("×", `Remove ${name}`, remove));
  }

  drawLabels() {
    const { shown, layout, scroll, height } = this.timeline;
    const signature = JSON.stringify([shown.map((line) => [line.node.key, line.top]), height]);
    if (layout === this.labelled?.layout && signature === this.labelled.signature) return;
    this.labelled = { layout, signature };
    this.labels.replaceChildren(...shown.filter((line) => !line.sticky).map((line) => this.label(line)));
    this.pins.replaceChildren(...shown.filter((line) => line.sticky).map((line) => this.label(line)));
    this.pins.style.height = `${layout.bodyTop}px`;
    this.scrollbar.style.marginTop = `${layout.bodyTop}px`;
    this.scrollbar.firstChild.style.height = `${layout.body.height}px`;
    if (Math.abs(this.scrollbar.scrollTop - scroll) >= 1) this.scrollbar.scrollTop = scroll;
  }

  label(line) {
    const { timeline } = this;
    const { node, level, open, top, height, sticky } = line;
    const folds = "track" in node ? node.rows > 1 : Boolean(node.children?.length || node.needs?.length);
    const note = [node.note, rowsNote(line)].filter(Boolean).join(" · ");
    const label = element(
      "div",
      { className: `pn-tl-label ${styleOf(line)}`, title: `${node.label} ${note}`.trim() },
      element("i", {}, folds && (open ? "▾" : "▸")),
      element("span", {}, node.waiting && !timeline.host.live ? "More is not in this page" : node.label),
      element("small", {}, note),
      ...(timeline.host.live && !node.fixed ? this.laneButtons(line) : []),
    );
    // A tall lane's name stays in view while its top is scrolled away.
    const covered = sticky ? 0 : Math.min(Math.max(timeline.layout.bodyTop - top, 0), height - LABEL_HEIGHT);
    Object.assign(label.style, { top: `${top + covered}px`, height: `${height - covered}px`, paddingLeft: `${2 + 10 * level}px` });
    label.dataset.key = node.key;
    if (folds) Object.assign(label, { ariaExpanded: open, onclick: () => timeline.fold({ [node.key]: !open }) });
    return label;
  }

  laneButtons({ node, level }) {
    const { timeline } = this;
    const act = (text, action) =>
      button(text, `${text} ${node.label}`, (event) => {
        event.stopPropagation();
        action();
      });
    const tracks = [...lanesIn(node)].map((lane) => lane.track);
    return [
      "track" in node && act(node.pinned ? "Unpin" : "Pin", () => timeline.pin(node.track, !node.pinned)),
      level > 0 && tracks.length > 0 && act("Hide", () => timeline.set({ hidden: [...timeline.state.hidden, ...tracks] })),
    ];
  }

  drawCorner(base) {
    const { topLine, tree, layout } = this.timeline;
    const overview = layout.overview ? `Overview of ${layout.overview.label.toLowerCase()}` : "";
    const rank = topLine?.level ? tree.ranks.find((node) => node.rank === topLine.rank).label : "";
    const texts = [overview, rank, base];
    if (this.corner.textContent !== texts.join("")) this.corner.replaceChildren(...texts.map((text) => element("span", {}, text)));
    this.corner.style.height = `${HEAD}px`;
  }

  // Beside a point of the plot, on whichever side has room.
  showTip(point, title, ...lines) {
    this.tip.hidden = !title;
    if (!title) return;
    const short = title.length > TIP_CHARACTERS ? `${title.slice(0, TIP_CHARACTERS)}…` : title;
    this.tip.replaceChildren(element("b", {}, short), ...lines.filter(Boolean).map((text) => element("span", {}, text)));
    const { offsetWidth: width, offsetHeight: height } = this.tip;
    const x = this.side.offsetWidth + point.x;
    const left = x + 14 + width > this.stage.clientWidth ? Math.max(0, x - 10 - width) : x + 14;
    const top = point.y + 16 + height > this.stage.clientHeight ? Math.max(0, point.y - 10 - height) : point.y + 16;
    Object.assign(this.tip.style, { left: `${left}px`, top: `${top}px` });
  }
}

function styleOf({ node, level }) {
  if ("track" in node) return "lane";
  if (node.waiting) return "waiting";
  return level ? "group" : "rank";
}

// Says so when a lane shows only some of its rows.
function rowsNote({ node, rows, open }) {
  if (!rows || rows === node.rows) return "";
  return open ? `${rows} of ${node.rows} rows` : `${node.rows} rows`;
}
