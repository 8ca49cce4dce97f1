// The timeline: pans and zooms over the strips that it has. Python decides what they hold (view/canvas.py).
// Without a kernel its state comes with the tree and all the strips that there will be.
// Notebooks keep that state for years, so whatever a newer Python adds to it must be optional here.
import { Chrome } from "./timeline-chrome.js";
import { Fetcher } from "./timeline-fetch.js";
import { drawFrame } from "./timeline-frame.js";
import { Keys } from "./timeline-keys.js";
import { LanePainter } from "./timeline-lanes.js";
import { Layout } from "./timeline-layout.js";
import { Pointer } from "./timeline-pointer.js";
import { Room } from "./timeline-room.js";
import { Search } from "./timeline-search.js";
import { Strips, same, unpackSheet } from "./timeline-strips.js";

const SETTLED_MS = 120;
const GESTURE_GAP_MS = 600;
const WIDEST = 1.5; // times the capture's length

export function mount(element, host) {
  element.timeline = new Timeline(element, host);
  return element.timeline;
}

class Timeline {
  tree = { ranks: [], pinned: [], version: [-1, 0] };
  strips = new Strips();
  history = []; // earlier windows
  shown = []; // the lines on screen
  scroll = 0;
  selects = false; // whether a drag selects a range
  stop = new AbortController();

  constructor(element, host) {
    Object.assign(this, { element, host });
    this.search = new Search(this);
    this.chrome = new Chrome(this, element);
    this.lanes = new LanePainter(this);
    this.pointer = new Pointer(this);
    this.keys = new Keys(this);
    this.room = new Room(this);
    this.fetcher = new Fetcher(this);
    this.resized = new ResizeObserver(() => this.redraw());
    this.resized.observe(this.chrome.plot);
    // The plot's colour has a transition, which ends once a new theme has really loaded.
    this.chrome.plot.ontransitionend = () => this.redraw();
  }

  destroy() {
    this.stop.abort();
    this.resized.disconnect();
  }

  // Adds an event listener for as long as the timeline is there.
  on(target, type, handler, options = {}) {
    target.addEventListener(type, handler, { signal: this.stop.signal, ...options });
  }

  async update(state) {
    const isFirst = !this.sent;
    const before = this.sent ?? {};
    const changed = (...names) => names.some((name) => !same(before[name], state[name]));
    // What the user just changed here stays until Python changes it too.
    const kept = Object.entries(this.state ?? {}).filter(([name]) => !changed(name));
    this.sent = state;
    this.state = { ...state, ...Object.fromEntries(kept) };

    if (changed("epoch")) Object.assign(this, { strips: new Strips(), dragged: null });
    if (changed("epoch", "arrows")) this.flows = null;
    if (changed("moves")) this.jump(state.window, state.fits);
    else if (this.fits) this.view = { start: state.extent[0], end: state.extent[1] };
    if (changed("selected")) this.selected = state.selected;
    if (changed("range", "rangeTracks", "rangeKeys")) {
      this.range = state.range && { span: state.range, tracks: state.rangeTracks, keys: state.rangeKeys };
    }
    if (changed("search")) this.search.follow(state.search);
    if (changed("focus")) this.focus = state.focus[1] ? state.focus.slice(1) : null;
    if (isFirst && state.top && !this.focus) this.focus = [state.top, -1];
    if (changed("panel")) this.room.panelChanged();
    if (state.tree) {
      this.tree = state.tree;
      for (const sheet of state.sheets) {
        for (const strip of await unpackSheet(sheet)) this.strips.add(strip);
      }
    }
    this.failure = "";
    this.chrome.update();
    this.relayout();
  }

  async tell(what, values) {
    try {
      return this.host.live ? await this.host.request({ do: what, ...values }) : undefined;
    } catch (error) {
      this.failure = error.message;
      this.redraw();
    }
  }

  // The window

  get span() {
    return this.view.end - this.view.start;
  }

  xOf(time) {
    return ((time - this.view.start) / this.span) * this.width;
  }

  timeAt(x) {
    return this.view.start + (x / this.width) * this.span;
  }

  // The window as a rank's strips see it: another while the rank is being dragged.
  viewOf(rank) {
    const by = this.dragged && this.dragged.rank === rank ? this.dragged.by : 0;
    return { start: this.view.start - by, end: this.view.end - by };
  }

  jump([start, end], fits) {
    if (this.view) this.history.push({ view: this.view, fits: this.fits });
    Object.assign(this, { view: { start, end }, fits, lastMove: 0, hovered: null });
  }

  allowedSpan(span) {
    const [first, last] = this.state.extent;
    return Math.min(Math.max(span, 1), Math.max((last - first) * WIDEST, this.span));
  }

  // Moves the window, within reach of the capture.
  show(start, end) {
    const [first, last] = this.state.extent;
    const span = this.allowedSpan(end - start);
    if (span !== end - start && Math.abs(span - this.span) < span * 1e-3) return;
    const earliest = Math.min(first - span * 0.9, this.view.start);
    const latest = Math.max(last - span * 0.1, this.view.start);
    start = Math.min(Math.max(start, earliest), latest);
    if (performance.now() - this.lastMove > GESTURE_GAP_MS) this.history.push({ view: this.view, fits: this.fits });
    Object.assign(this, { view: { start, end: start + span }, fits: false, lastMove: performance.now() });
    this.looked();
  }

  zoom(factor, x = this.width / 2) {
    const span = this.allowedSpan(this.span * factor);
    const start = this.timeAt(x) - (x / this.width) * span;
    this.show(start, start + span);
  }

  pan(share) {
    this.show(this.view.start + share * this.span, this.view.end + share * this.span);
  }

  fit() {
    this.jump(this.state.extent, true);
    this.looked();
  }

  undo() {
    Object.assign(this, this.history.pop());
    this.looked();
  }

  // Shows a span with a margin; a single time in the middle of the window.
  zoomTo([start, end], margin = Math.max((end - start) * 0.15, 5)) {
    this.jump([start - margin, end + margin], false);
    this.looked();
  }

  zoomToSelection() {
    const chosen = this.selected ?? this.range;
    if (chosen) this.zoomTo(chosen.span);
  }

  scrollTo(scroll) {
    this.scroll = this.clamped(scroll);
    this.focus = null;
    this.looked();
  }

  clamped(scroll) {
    return Math.round(Math.max(0, Math.min(scroll, this.layout.wholeHeight - this.height)));
  }

  get topLine() {
    return this.shown.find((line) => !line.sticky);
  }

  // Tells Python where the user is, once that has stopped changing.
  looked() {
    this.redraw();
    clearTimeout(this.looking);
    const { moves } = this.state;
    this.looking = setTimeout(() => {
      this.tell("look", { span: [this.view.start, this.view.end], top: this.topLine?.node.key ?? "", moves, fits: this.fits });
    }, SETTLED_MS);
  }

  // The user's other choices

  async select(bar) {
    this.selected = bar;
    this.range = null;
    this.redraw();
    const near = bar && [bar.span[0] - bar.pixel, bar.span[1] + bar.pixel];
    await this.tell("select", bar ? { track: bar.track, number: bar.number, near } : {});
    if (this.host.live && this.selected === bar) this.selected = this.state.selected;
    this.redraw();
  }

  set(traits) {
    Object.assign(this.state, traits);
    this.tell("set", { traits });
    this.chrome.update();
    this.relayout();
  }

  fold(changes) {
    this.set({ expanded: { ...this.state.expanded, ...changes } });
  }

  // Everything inside the open ranks; if that is so already, the ranks themselves.
  foldAll(open) {
    const below = (node) => (node.children ?? []).flatMap((child) => [child, ...below(child)]);
    const isOpen = (node) => Boolean(this.state.expanded[node.key] ?? node.open);
    const inside = this.tree.ranks.filter(isOpen).flatMap(open ? below : (rank) => rank.children);
    const others = inside.filter((node) => isOpen(node) !== open && (node.children || node.rows > 1));
    const changing = others.length ? others : this.tree.ranks;
    this.fold(Object.fromEntries(changing.map((node) => [node.key, open])));
  }

  pin(track, pinned) {
    const others = this.state.pinned.filter((other) => other !== track);
    this.set({ pinned: pinned ? [...others, track] : others });
  }

  // Drawing

  // Lays the lines out again, and keeps the one at the top where it is.
  relayout() {
    const anchor = this.scroll > 0 && this.topLine;
    this.layout = new Layout(this.tree, this.state.expanded, this.state.look, this.room.mostHeight);
    const moved = anchor && this.layout.byKey.get(anchor.node.key);
    if (moved && !moved.sticky) {
      this.scroll += moved.y - anchor.y;
      anchor.y = moved.y;
    }
    this.room.resizeStage();
    this.redraw();
  }

  // Scrolls to the line that was asked for: a depth of it into view or, for -1, its top to the top.
  scrollToFocus() {
    const [key, depth] = this.focus ?? [];
    const line = this.layout.byKey.get(key);
    if (!line) return;
    const y = line.y + Math.max(depth, 0) * this.state.look.row;
    const room = this.height - this.layout.bodyTop;
    if (depth < 0) this.scroll = y;
    else if (!line.sticky && (y < this.scroll || y + 24 > this.scroll + room)) this.scroll = y - room / 2;
    // Lanes that are still being read may push it away again, or make its rank long enough to reach the top.
    const isThere = depth >= 0 || this.clamped(this.scroll) === this.scroll;
    if (isThere && !this.fetcher.isReading) this.focus = null;
  }

  redraw() {
    this.element.ariaBusy = true;
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { plot, canvas } = this.chrome;
    cancelAnimationFrame(this.frame);
    this.frame = null;
    if (!this.layout || !plot.clientWidth || this.stop.signal.aborted) return;
    Object.assign(this, { width: plot.clientWidth, height: plot.clientHeight, ratio: devicePixelRatio });
    for (const side of ["width", "height"]) {
      const pixels = Math.round(this[side] * this.ratio);
      if (canvas[side] !== pixels) canvas[side] = pixels;
    }
    if (this.theme?.text !== getComputedStyle(this.element).color) this.theme = themeOf(this.element);
    this.scrollToFocus();
    this.scroll = this.clamped(this.scroll);
    this.shown = this.layout.visible(this.scroll, this.height);
    const isWaiting = this.host.live && this.fetcher.fetch();
    this.chrome.drawCorner(drawFrame(this, canvas.getContext("2d")));
    this.chrome.drawLabels();
    this.chrome.drawNote();
    this.element.ariaBusy = isWaiting;
  }
}

// The page's colours, resolved: a canvas cannot read CSS variables.
function themeOf(element) {
  const probe = element.appendChild(document.createElement("i"));
  const theme = { font: getComputedStyle(element).fontFamily };
  for (const name of ["text", "muted", "page", "line", "wash", "accent"]) {
    probe.style.color = `var(--pn-${name})`;
    theme[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return theme;
}
