// The pointer, the wheel and the keys.
import { duration, number, quantity } from "./timeline-format.js";
import { HEAD, OVERVIEW, lanesIn } from "./timeline-layout.js";

const DRAG_PIXELS = 4;
const REACH_PIXELS = 3;
const PAGE_SCROLL_MS = 350;
const HELD = { KeyW: [-1, 0], KeyS: [1, 0], KeyA: [0, -1], KeyD: [0, 1], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

export class Input {
  held = new Set();
  lastWheelOutside = -Infinity;

  constructor(timeline, signal) {
    this.timeline = timeline;
    const { canvas, stage, scrollbar, grip } = timeline.chrome;
    const on = (target, type, handler, options) => target.addEventListener(type, handler, { signal, ...options });
    on(canvas, "pointerdown", (event) => event.button === 0 && this.press(event));
    on(canvas, "pointermove", (event) => this.move(this.pointOf(event)));
    on(canvas, "pointerup", () => this.release());
    on(canvas, "pointercancel", () => (this.drag = timeline.dragged = null));
    on(canvas, "pointerleave", () => this.hover((this.point = null)));
    on(canvas, "dblclick", () => timeline.zoomToSelection());
    on(canvas, "mousedown", (event) => (event.preventDefault(), event.stopPropagation())); // Shift would select cells
    on(stage, "wheel", (event) => this.wheel(event), { passive: false });
    on(window, "wheel", (event) => stage.contains(event.target) || (this.lastWheelOutside = event.timeStamp), { capture: true, passive: true });
    on(scrollbar, "scroll", () => Math.abs(scrollbar.scrollTop - timeline.scroll) >= 1 && timeline.scrollTo(scrollbar.scrollTop));
    on(grip, "pointerdown", (event) => this.resize(event));
    // On the window and first, so that JupyterLab never sees them: there, A adds a cell and D D deletes one.
    on(window, "keydown", (event) => this.key(event), { capture: true });
    on(window, "keyup", (event) => this.held.delete(event.code), { capture: true });
    on(window, "blur", () => this.held.clear());
  }

  pointOf({ clientX, clientY }) {
    const { left, top } = this.timeline.chrome.canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  lineAt(y) {
    return y < HEAD ? undefined : this.timeline.shown.findLast((line) => line.top <= y && y < line.top + line.height);
  }

  barAt({ x, y }) {
    const { timeline } = this;
    const line = this.lineAt(y);
    if (!line?.rows) return null;
    const depth = Math.min(Math.max(Math.floor((y - line.top - 3) / timeline.state.look.row), 0), line.rows - 1);
    const bar = timeline.strips.barAt(`${line.node.key}:${depth}`, timeline.timeAt(x), (REACH_PIXELS * timeline.span) / timeline.width);
    return bar ? { ...bar, depth, track: line.node.track, lane: line.node.label } : null;
  }

  press(event) {
    const { timeline } = this;
    const from = this.pointOf(event);
    const kind = from.y < OVERVIEW ? "overview" : event.altKey && timeline.host.live ? "shift" : from.y < HEAD || event.shiftKey !== timeline.selects ? "range" : "pan";
    this.drag = { kind, from, view: { ...timeline.view }, scroll: timeline.scroll, line: this.lineAt(from.y) };
    timeline.chrome.canvas.setPointerCapture(event.pointerId);
    timeline.chrome.stage.focus({ preventScroll: true });
  }

  move(point) {
    const { timeline, drag } = this;
    this.point = point;
    if (!drag) return this.hover(point);
    const [dx, dy] = [point.x - drag.from.x, point.y - drag.from.y];
    if (!drag.moved && Math.hypot(dx, dy) < DRAG_PIXELS) return;
    drag.moved = true;
    this.hover(null);
    const by = (dx / timeline.width) * (drag.view.end - drag.view.start);
    if (drag.kind === "pan") {
      timeline.show(drag.view.start - by, drag.view.end - by);
      timeline.scrollTo(drag.scroll - dy);
    } else if (drag.kind === "shift") timeline.dragged = drag.line && { rank: drag.line.rank, by };
    else if (drag.kind === "range") timeline.range = this.rangeTo(point);
    else {
      // Inside the overview's frame a drag moves it; outside, it draws a new one.
      const [from, to] = [drag.from.x, point.x].map((x) => this.overviewTime(x));
      const { start, end } = drag.view;
      const slack = this.overviewTime(3) - this.overviewTime(0);
      const grabbed = start - slack <= from && from <= end + slack && end - start < 0.95 * (this.overviewTime(timeline.width) - this.overviewTime(0));
      if (grabbed) timeline.show(start + to - from, end + to - from);
      else timeline.show(Math.min(from, to), Math.max(from, to, Math.min(from, to) + slack));
    }
    timeline.redraw();
  }

  overviewTime(x) {
    const [start, end] = this.timeline.state.extent;
    return start + (x / this.timeline.width) * (end - start);
  }

  rangeTo(point) {
    const { timeline, drag } = this;
    const [top, bottom] = drag.from.y < HEAD ? [0, Infinity] : [drag.from.y, point.y].sort((a, b) => a - b);
    const hidden = (line) => !line.node.pinned && Math.min(line.top + line.height, bottom) <= timeline.layout.bodyTop;
    const lines = timeline.shown.filter((line) => line.top <= bottom && line.top + line.height > top && !hidden(line));
    const lanes = lines.flatMap((line) => (line.open && !("track" in line.node) ? [] : [...lanesIn(line.node)]));
    const span = [drag.from.x, point.x].map((x) => timeline.timeAt(x)).sort((a, b) => a - b);
    return { span, tracks: [...new Set(lanes.filter((lane) => !("unit" in lane)).map((lane) => lane.track))] };
  }

  release() {
    const { timeline, drag } = this;
    this.drag = null;
    if (!drag) return;
    if (drag.moved && drag.kind === "range") {
      timeline.selected = null;
      timeline.tell("range", timeline.range);
    } else if (drag.moved && timeline.dragged) timeline.tell("shift", timeline.dragged);
    else if (!drag.moved && drag.kind === "overview") {
      const middle = this.overviewTime(drag.from.x);
      timeline.show(middle - timeline.span / 2, middle + timeline.span / 2);
    } else if (!drag.moved) timeline.select(this.barAt(drag.from));
  }

  hover(point) {
    const { timeline } = this;
    const [bar, line] = point ? [this.barAt(point), this.lineAt(point.y)] : [];
    const sample = line && "unit" in line.node && timeline.strips.valueAt(line.node.key, timeline.timeAt(point.x));
    if (bar) {
      const among = bar.merged > 1 && `The longest of ${number(bar.merged)}${bar.merged === 65535 ? " or more" : ""} here`;
      timeline.chrome.showTip(point, bar.name, `${duration(bar.duration)} · ${bar.lane}`, among);
    } else if (sample) {
      const text = (value) => quantity(value, line.node.unit);
      timeline.chrome.showTip(point, text(sample.last), line.node.label, sample.low < sample.high && `${text(sample.low)} to ${text(sample.high)}`);
    } else if (line?.node.layers?.length > 1 && !line.open) {
      timeline.chrome.showTip(point, line.node.label, "Blue: computing. Orange: communication that is not overlapped.");
    } else timeline.chrome.showTip();
    const selects = timeline.selects || point?.y < HEAD;
    timeline.chrome.canvas.style.cursor = this.drag?.kind === "pan" ? "grabbing" : selects ? "col-resize" : bar ? "pointer" : "";
    if (timeline.hovered?.number !== bar?.number || timeline.hovered?.track !== bar?.track) timeline.redraw();
    timeline.hovered = bar;
  }

  wheel(event) {
    const { timeline } = this;
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && event.timeStamp - this.lastWheelOutside < PAGE_SCROLL_MS) {
      this.lastWheelOutside = event.timeStamp; // the page is being scrolled past the timeline
      return;
    }
    const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 20 : 1));
    if (event.shiftKey || event.target !== timeline.chrome.canvas) {
      const before = timeline.scroll;
      timeline.scrollTo(before + (dy || dx));
      if (timeline.scroll === before && !event.shiftKey) return;
    } else if (Math.abs(dx) > Math.abs(dy)) timeline.pan(dx / timeline.width);
    else timeline.zoom(Math.exp(Math.max(-1, Math.min(1, dy * (zooms ? 0.01 : 0.003)))), this.pointOf(event).x);
    event.preventDefault();
    this.hover(null);
  }

  key(event) {
    const { timeline } = this;
    const { stage, search } = timeline.chrome;
    const focused = document.activeElement;
    const isTyping = focused?.isContentEditable || focused?.matches("input, textarea, select");
    const isOurs = stage.contains(focused) || (!isTyping && stage.matches(":hover"));
    if (!isOurs || event.ctrlKey || event.metaKey || event.altKey || ["Tab", "Enter"].includes(event.key)) return;
    event.stopImmediatePropagation();
    const actions = {
      f: () => timeline.zoomToSelection(),
      0: () => timeline.fit(),
      z: () => timeline.undo(),
      "[": () => timeline.tell("follow", { by: -1 }),
      "]": () => timeline.tell("follow", { by: 1 }),
      "/": () => search.focus(),
      n: () => timeline.chrome.hit(event.shiftKey ? -1 : 1),
      m: () => timeline.tell("mark", { time: timeline.selected || timeline.range ? null : timeline.timeAt(this.point?.x ?? timeline.width / 2) }),
      escape: () => timeline.select(null),
      arrowup: () => timeline.scrollTo(timeline.scroll - 45),
      arrowdown: () => timeline.scrollTo(timeline.scroll + 45),
    };
    const action = event.code in HELD ? () => this.hold(event.code) : actions[event.key.toLowerCase()];
    if (action) event.preventDefault();
    action?.();
  }

  // A tap moves a little; a held key moves on every frame.
  hold(code) {
    if (this.held.has(code)) return;
    this.held.add(code);
    const glide = (seconds) => {
      const [zoom, pan] = HELD[code];
      if (zoom) this.timeline.zoom(Math.exp(zoom * 3.5 * seconds), this.point?.x);
      else this.timeline.pan(pan * 0.9 * seconds);
    };
    let last = performance.now();
    const frame = () => {
      if (!this.held.has(code)) return;
      const now = performance.now();
      glide(Math.min(now - last, 100) / 1000);
      last = now;
      requestAnimationFrame(frame);
    };
    this.hover(null);
    glide(0.04);
    requestAnimationFrame(frame);
  }

  resize(event) {
    const { timeline } = this;
    const { grip, stage } = timeline.chrome;
    const offset = stage.offsetHeight - event.clientY;
    event.preventDefault();
    grip.setPointerCapture(event.pointerId);
    grip.onpointermove = ({ clientY }) => (stage.style.height = `${Math.min(Math.max(offset + clientY, 160), 4000)}px`);
    grip.onlostpointercapture = () => {
      grip.onpointermove = null;
      timeline.set({ height: stage.offsetHeight });
    };
  }
}
