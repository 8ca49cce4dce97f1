// The timeline: pans and zooms over the strips that it has, and asks Python (view/timeline/canvas.py) for more.
// Without a kernel its state comes with the tree and all the strips that there will be.
import { Chrome } from "./timeline-chrome.js";
import { drawFrame } from "./timeline-frame.js";
import { Input } from "./timeline-input.js";
import { LanePainter } from "./timeline-lanes.js";
import { Layout, itemsOf, wantedBy } from "./timeline-layout.js";
import { Strips, unpack, unpackSheet } from "./timeline-strips.js";

const MARGIN = 0.2; // of the window, fetched on each side so that small pans need no request
const MAX_WIDTH = 2800;
const SETTLED_MS = 120;
const GESTURE_GAP_MS = 600;
const WATCH_MS = 1000;
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export function mount(element, host) {
  return (element.timeline = new Timeline(element, host));
}

class Timeline {
  tree = { ranks: [], pinned: [], version: [-1, 0] };
  strips = new Strips();
  history = [];
  shown = [];
  scroll = 0;
  selects = false;
  stop = new AbortController();

  constructor(element, host) {
    Object.assign(this, { element, host });
    this.chrome = new Chrome(this, element);
    this.lanes = new LanePainter(this);
    this.input = new Input(this, this.stop.signal);
    this.watching = setInterval(() => this.watch(), WATCH_MS);
    this.resized = new ResizeObserver(() => this.redraw());
    this.resized.observe(this.chrome.plot);
    // The plot's colour has a transition, which ends once a new theme has really loaded.
    this.chrome.plot.ontransitionend = () => this.redraw();
  }

  destroy() {
    this.stop.abort();
    clearInterval(this.watching);
    this.input.held.clear();
    this.resized.disconnect();
  }

  async update(state) {
    const before = this.sent ?? {};
    const changed = (name) => !same(before[name], state[name]);
    // What the user just changed here stays until Python changes it too.
    const kept = Object.fromEntries(Object.entries(this.state ?? {}).filter(([name]) => !changed(name)));
    [this.sent, this.state] = [state, { ...state, ...kept }];
    if (changed("epoch")) [this.strips, this.dragged, this.flows] = [new Strips(), null, null];
    if (changed("moves")) this.jump(state.window, state.fits);
    else if (this.fits) this.view = { start: state.extent[0], end: state.extent[1] };
    if (changed("selected")) this.selected = state.selected;
    if (changed("range") || changed("rangeTracks")) this.range = state.range && { span: state.range, tracks: state.rangeTracks };
    if (changed("search") && document.activeElement !== this.chrome.search) this.chrome.search.value = state.search;
    if (changed("arrows")) this.flows = null;
    if (changed("focus")) this.focus = state.focus[0] ? state.focus.slice(1) : null;
    if (!before.look && state.top) this.focus = [state.top, -1];
    if (state.tree) {
      this.tree = state.tree;
      for (const sheet of state.sheets) for (const strip of await unpackSheet(sheet)) this.strips.add(strip);
    }
    this.failure = "";
    this.chrome.update();
    this.relayout();
  }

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

  // For each name of a reply, whether the search finds it; null without a search.
  matches(legend) {
    const [{ match_case, whole_name }, text] = [this.state, this.chrome.search.value];
    const query = `${match_case} ${whole_name} ${text}`;
    if (text && legend.query !== query) {
      const fold = (name) => (match_case ? name : name.toLowerCase());
      const finds = (name) => (whole_name ? fold(name) === fold(text) : fold(name).includes(fold(text)));
      Object.assign(legend, { query, matches: legend.names.map(finds) });
    }
    return text ? legend.matches : null;
  }

  jump([start, end], fits) {
    if (this.view) this.history.push([this.view, this.fits]);
    [this.view, this.fits, this.lastMove] = [{ start, end }, fits, 0];
  }

  // Moves the window, within reach of the capture.
  show(start, end) {
    const [first, last] = this.state.extent;
    const span = Math.min(Math.max(end - start, 1), Math.max((last - first) * 1.5, this.span));
    if (span !== end - start && Math.abs(span - this.span) < span * 1e-3) return;
    start = Math.min(Math.max(start, Math.min(first - span * 0.9, this.view.start)), Math.max(last - span * 0.1, this.view.start));
    if (performance.now() - this.lastMove > GESTURE_GAP_MS) this.history.push([this.view, this.fits]);
    [this.view, this.fits, this.lastMove] = [{ start, end: start + span }, false, performance.now()];
    this.looked();
  }

  zoom(factor, x = this.width / 2) {
    const [first, last] = this.state.extent;
    const span = Math.min(Math.max(this.span * factor, 1), Math.max((last - first) * 1.5, this.span));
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
    if (this.history.length) [this.view, this.fits] = this.history.pop();
    this.looked();
  }

  zoomToSelection() {
    const [start, end] = (this.selected ?? this.range)?.span ?? [];
    if (start === undefined) return;
    const margin = Math.max((end - start) * 0.15, 5);
    this.jump([start - margin, end + margin], false);
    this.looked();
  }

  scrollTo(scroll) {
    [this.scroll, this.focus] = [this.clamped(scroll), null];
    this.looked();
  }

  clamped(scroll) {
    return Math.round(Math.max(0, Math.min(scroll, this.layout.height + this.layout.bodyTop - this.height)));
  }

  // Tells Python where the user is, once that has stopped changing.
  looked() {
    this.redraw();
    clearTimeout(this.looking);
    const { moves } = this.state;
    this.looking = setTimeout(() => {
      const top = this.shown.find((line) => !line.node.pinned)?.node.key ?? "";
      this.tell("look", { span: [this.view.start, this.view.end], top, moves, fits: this.fits });
    }, SETTLED_MS);
  }

  select(bar) {
    [this.selected, this.range] = [bar, null];
    this.tell("select", bar ? { track: bar.track, number: bar.number, near: [bar.span[0] - bar.pixel, bar.span[1] + bar.pixel] } : {})
      .then(() => this.host.live && this.selected === bar && (this.selected = this.state.selected))
      .then(() => this.redraw());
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
    const isOpen = (node) => this.state.expanded[node.key] ?? node.open;
    const inside = open ? this.tree.ranks.filter(isOpen).flatMap(below) : this.tree.ranks.filter(isOpen).flatMap((rank) => rank.children);
    const others = inside.filter((node) => Boolean(isOpen(node)) !== open && (node.children || node.rows > 1));
    this.fold(Object.fromEntries((others.length ? others : this.tree.ranks).map((node) => [node.key, open])));
  }

  pin(track, pinned) {
    this.set({ pinned: [...this.state.pinned.filter((other) => other !== track), ...(pinned ? [track] : [])] });
  }

  // Lays the lines out again, and keeps the one at the top where it is.
  relayout() {
    const anchor = this.scroll > 0 && this.shown.find((line) => !line.node.pinned);
    this.layout = new Layout(this.tree, this.state.expanded, this.state.look);
    const moved = anchor && this.layout.byKey.get(anchor.node.key);
    if (moved && !moved.node.pinned) [this.scroll, anchor.y] = [this.scroll + moved.y - anchor.y, moved.y];
    this.redraw();
  }

  // Scrolls to the line that Python asked for: a depth of it into view or, for -1, its top to the top.
  scrollToFocus() {
    const [key, depth] = this.focus ?? [];
    const line = this.layout.byKey.get(key);
    if (!line) return;
    const [y, room] = [line.y + Math.max(depth, 0) * this.state.look.row, this.height - this.layout.bodyTop];
    if (depth < 0) this.scroll = y;
    else if (!line.node.pinned && (y < this.scroll || y + 24 > this.scroll + room)) this.scroll = y - room / 2;
    // A rank that is still being read may be too short yet to reach the top.
    if (depth >= 0 || this.clamped(this.scroll) === this.scroll) this.focus = null;
  }

  redraw() {
    this.element.ariaBusy = true;
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { plot, canvas, note } = this.chrome;
    this.frame = null;
    if (!this.layout || !plot.clientWidth || this.stop.signal.aborted) return;
    Object.assign(this, { width: plot.clientWidth, height: plot.clientHeight, ratio: devicePixelRatio });
    for (const side of ["width", "height"]) {
      if (canvas[side] !== Math.round(this[side] * this.ratio)) canvas[side] = Math.round(this[side] * this.ratio);
    }
    if (this.theme?.text !== getComputedStyle(this.element).color) this.theme = themeOf(this.element);
    this.scrollToFocus();
    this.scroll = this.clamped(this.scroll);
    this.shown = this.layout.visible(this.scroll, this.height);
    const isWaiting = this.host.live && this.fetch();
    this.chrome.drawCorner(drawFrame(this, canvas.getContext("2d")));
    this.chrome.drawLabels();
    note.textContent = this.failure || (this.isSlow && "Waiting for the kernel…") || this.flows?.note || this.state.note || "";
    note.classList.toggle("error", Boolean(this.failure));
    this.element.ariaBusy = isWaiting;
  }

  async tell(what, values) {
    try {
      return this.host.live ? await this.host.request({ do: what, ...values }) : undefined;
    } catch (error) {
      this.failure = error.message;
      this.redraw();
    }
  }

  // Asks for the next thing that the screen lacks, and says if anything is still to come.
  // One request is out at a time, so a fast gesture skips the windows in between.
  fetch() {
    if (this.pending || this.failure) return !this.failure;
    const wanted = this.shown.filter((line) => !line.node.pinned).flatMap(wantedBy);
    const current = this.tree.version[0] === this.state.version[0] && this.tree.version[1] >= this.state.version[1];
    if (current && !same(wanted, this.wanted)) this.tell("want", { parts: (this.wanted = wanted) });
    const task = !current && this.treeAskedFor !== this.state.version ? this.fetchTree() : (this.fetchStrips() ?? this.fetchOverview() ?? this.fetchArrows());
    if (!task) return wanted.length > 0;
    this.pending = task;
    task.finally(() => this.finish(task));
    return true;
  }

  finish(task) {
    if (this.pending !== task) return;
    [this.pending, this.isSlow] = [null, false];
    cancelAnimationFrame(this.frame);
    this.draw();
  }

  // Messages can be lost, as when the connection drops. Replies come in order, so one that is overtaken will not come.
  async watch() {
    const [task, before] = [this.pending, this.watched];
    this.watched = task;
    if (!task || task !== before) return void (this.patience = 1);
    this.isSlow = true;
    this.redraw();
    if (Math.log2(this.patience++) % 1) return;
    await this.tell("want", { parts: this.wanted ?? [] });
    if (this.pending === task) this.lastRequest = this.treeAskedFor = null;
    this.finish(task);
  }

  async fetchTree() {
    this.treeAskedFor = this.state.version;
    const { data } = (await this.tell("tree", { version: this.tree.version })) ?? {};
    if (!data) return;
    const fresh = new Map(data.ranks.map((node) => [node.key, node]));
    this.tree = { ...data, ranks: data.whole ? data.ranks : this.tree.ranks.map((node) => fresh.get(node.key) ?? node) };
    this.wanted = null;
    this.relayout();
  }

  fetchStrips() {
    return this.fetchMissing(this.shown.flatMap(itemsOf), this.view.start, this.view.end, MARGIN);
  }

  fetchOverview() {
    const items = this.tree.ranks.slice(0, 1).flatMap((node) => itemsOf({ node, open: false }));
    return this.fetchMissing(items.map((item) => ({ ...item, key: `overview ${item.key}` })), ...this.state.extent, 0);
  }

  fetchMissing(items, start, end, margin) {
    const width = Math.min(this.width, MAX_WIDTH);
    items = items.filter((item) => !this.strips.has(item.key, start, end, width));
    const request = { items, span: [start - (end - start) * margin, end + (end - start) * margin], width: width * (1 + 2 * margin) * 1.001 + 4 };
    if (!items.length || same([request, this.state.epoch], this.lastRequest)) return null;
    this.lastRequest = [request, this.state.epoch];
    return this.tell("strips", request).then((reply) => {
      if (reply?.data?.epoch !== this.state.epoch) return;
      for (const strip of unpack(reply.data, reply.buffers)) this.strips.add(strip);
      this.strips.trim();
    });
  }

  fetchArrows() {
    const ranks = [...new Set(this.shown.filter((line) => line.level).map((line) => line.rank))];
    const request = { ranks, span: [this.view.start, this.view.end] };
    if (!this.state.arrows || same(request, this.flows?.request)) return null;
    const { arrows, epoch } = this.state;
    return this.tell("arrows", request).then((reply) => {
      if (arrows === this.state.arrows && epoch === this.state.epoch) this.flows = { bars: [], arrows: [], ...reply?.data, request };
    });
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
