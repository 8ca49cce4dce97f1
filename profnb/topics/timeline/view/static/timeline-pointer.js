// The pointer and the wheel.
import { duration, number, quantity } from "./timeline-format.js";
import { HEAD, OVERVIEW } from "./timeline-layout.js";

const DRAG_PIXELS = 4;
const REACH_PIXELS = 3;
const PAGE_SCROLL_MS = 350;
const MOST_MERGED = 65535;
const HEIGHTS = [160, 4000];

export class Pointer {
  point = null;
  drag = null;
  lastWheelOutside = -Infinity;

  constructor(timeline) {
    this.timeline = timeline;
    const { canvas, stage, scrollbar, grip } = timeline.chrome;
    timeline.on(canvas, "pointerdown", (event) => event.button === 0 && this.press(event));
    timeline.on(canvas, "pointermove", (event) => this.move(this.pointOf(event)));
    timeline.on(canvas, "pointerup", () => this.release());
    timeline.on(canvas, "pointercancel", () => (this.drag = timeline.dragged = null));
    timeline.on(canvas, "pointerleave", () => this.hover((this.point = null)));
    timeline.on(canvas, "dblclick", () => timeline.zoomToSelection());
    timeline.on(canvas, "mousedown", (event) => {
      event.preventDefault();
      if (event.shiftKey) event.stopPropagation(); // it would select cells
    });
    timeline.on(stage, "wheel", (event) => this.wheel(event), { passive: false });
    const noteWheelOutside = (event) => stage.contains(event.target) || (this.lastWheelOutside = event.timeStamp);
    timeline.on(window, "wheel", noteWheelOutside, { capture: true, passive: true });
    timeline.on(scrollbar, "scroll", () => {
      if (Math.abs(scrollbar.scrollTop - timeline.scroll) >= 1 && !timeline.frame) timeline.scrollTo(scrollbar.scrollTop);
    });
    timeline.on(grip, "pointerdown", (event) => this.resize(event));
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
    const reach = (REACH_PIXELS * timeline.span) / timeline.width;
    const bar = timeline.strips.barAt(`${line.node.key}:${depth}`, timeline.timeAt(x), reach);
    return bar ? { ...bar, depth, track: line.node.track, lane: line.node.label } : null;
  }

  kindOfDrag({ y }, { altKey, shiftKey }) {
    if (y < OVERVIEW) return "overview";
    if (altKey && this.timeline.host.live) return "shift";
    return y < HEAD || shiftKey !== this.timeline.selects ? "range" : "pan";
  }

  press(event) {
    const { view, scroll, chrome } = this.timeline;
    const from = this.pointOf(event);
    this.drag = { kind: this.kindOfDrag(from, event), from, view: { ...view }, scroll, line: this.lineAt(from.y) };
    chrome.canvas.setPointerCapture(event.pointerId);
    chrome.stage.focus({ preventScroll: true });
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
    } else if (drag.kind === "shift") {
      timeline.dragged = drag.line?.rank === undefined ? null : { rank: drag.line.rank, by };
    } else if (drag.kind === "range") {
      timeline.range = this.rangeTo(point);
    } else {
      this.dragInOverview(point);
    }
    timeline.redraw();
  }

  overviewTime(x) {
    const [start, end] = this.timeline.state.extent;
    return start + (x / this.timeline.width) * (end - start);
  }

  // Inside the overview's frame a drag moves it; outside, it draws a new one.
  dragInOverview(point) {
    const { timeline, drag } = this;
    const [from, to] = [drag.from.x, point.x].map((x) => this.overviewTime(x));
    const [first, last] = timeline.state.extent;
    const { start, end } = drag.view;
    const slack = this.overviewTime(REACH_PIXELS) - first;
    const isGrabbed = start - slack <= from && from <= end + slack && end - start < 0.95 * (last - first);
    if (isGrabbed) timeline.show(start + to - from, end + to - from);
    else timeline.show(Math.min(from, to), Math.max(from, to, Math.min(from, to) + slack));
  }

  // The lanes and closed groups that a drag crosses; in the ruler, all on screen. Open headings count only alone.
  rangeTo(point) {
    const { timeline, drag } = this;
    const [top, bottom] = drag.from.y < HEAD ? [0, Infinity] : [drag.from.y, point.y].sort((a, b) => a - b);
    const crossed = timeline.shown.filter((line) => {
      const seenTop = line.sticky ? line.top : Math.max(line.top, timeline.layout.bodyTop);
      return seenTop <= bottom && line.top + line.height > top && !line.node.waiting && !line.node.fixed;
    });
    const drawn = crossed.filter((line) => "track" in line.node || !line.open);
    const span = [drag.from.x, point.x].map((x) => timeline.timeAt(x)).sort((a, b) => a - b);
    return { span, keys: (drawn.length ? drawn : crossed.slice(-1)).map((line) => line.node.key) };
  }

  release() {
    const { timeline, drag } = this;
    this.drag = null;
    if (!drag) return;
    if (!drag.moved && drag.kind === "overview") {
      const middle = this.overviewTime(drag.from.x);
      timeline.show(middle - timeline.span / 2, middle + timeline.span / 2);
    } else if (!drag.moved) {
      timeline.select(this.barAt(drag.from));
    } else if (drag.kind === "range") {
      timeline.selected = null;
      timeline.tell("range", timeline.range);
    } else if (timeline.dragged) {
      timeline.tell("shift", timeline.dragged);
    }
  }

  hover(point) {
    const { timeline } = this;
    const bar = point && this.barAt(point);
    timeline.chrome.showTip(point, ...(point ? this.tipAt(point, bar) : []));
    let cursor = bar ? "pointer" : "";
    if (timeline.selects || point?.y < HEAD) cursor = "col-resize";
    if (this.drag?.kind === "pan") cursor = "grabbing";
    timeline.chrome.canvas.style.cursor = cursor;
    if (timeline.hovered?.number !== bar?.number || timeline.hovered?.track !== bar?.track) timeline.redraw();
    timeline.hovered = bar;
  }

  // A title and lines below it.
  tipAt(point, bar) {
    const { timeline } = this;
    if (bar) {
      const among = bar.merged > 1 && `The longest of ${number(bar.merged)}${bar.merged === MOST_MERGED ? " or more" : ""} here`;
      return [bar.name, `${duration(bar.duration)} · ${bar.lane}`, among];
    }
    const { node = {}, open } = this.lineAt(point.y) ?? {};
    const sample = "unit" in node && timeline.strips.valueAt(node.key, timeline.timeAt(point.x));
    if (sample) {
      const text = (value) => quantity(value, node.unit);
      return [text(sample.last), node.label, sample.low < sample.high && `${text(sample.low)} to ${text(sample.high)}`];
    }
    if (node.layers?.length > 1 && !open) return [node.label, "Blue: computing. Orange: communication that is not overlapped."];
    return [];
  }

  wheel(event) {
    const { timeline } = this;
    const isPinch = event.ctrlKey || event.metaKey;
    if (!isPinch && event.timeStamp - this.lastWheelOutside < PAGE_SCROLL_MS) {
      this.lastWheelOutside = event.timeStamp; // the page is being scrolled past the timeline
      return;
    }
    const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 20 : 1));
    if (event.shiftKey || event.target !== timeline.chrome.canvas) {
      const before = timeline.scroll;
      timeline.scrollTo(before + (dy || dx));
      if (timeline.scroll === before && !event.shiftKey) return; // at its end, the page scrolls on
    } else if (Math.abs(dx) > Math.abs(dy)) {
      timeline.pan(dx / timeline.width);
    } else {
      const power = Math.max(-1, Math.min(1, dy * (isPinch ? 0.01 : 0.003)));
      timeline.zoom(Math.exp(power), this.pointOf(event).x);
    }
    event.preventDefault();
    this.hover(null);
  }

  resize(event) {
    const { timeline } = this;
    const { grip, stage } = timeline.chrome;
    const offset = stage.offsetHeight - event.clientY;
    event.preventDefault();
    grip.setPointerCapture(event.pointerId);
    grip.onpointermove = ({ clientY }) => {
      timeline.state.height = Math.round(Math.min(Math.max(offset + clientY, HEIGHTS[0]), HEIGHTS[1]));
      timeline.room.yielded = Infinity;
      timeline.relayout();
    };
    grip.onlostpointercapture = () => {
      grip.onpointermove = null;
      timeline.set({ height: timeline.state.height });
    };
  }
}
