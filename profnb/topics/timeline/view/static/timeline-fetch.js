// Asks Python (view/requests.py) for what the screen lacks. One request is out at a time, so a fast gesture skips the
// windows in between.
import { itemsOf, wantedBy } from "./timeline-layout.js";
import { same, unpack } from "./timeline-strips.js";

const MARGIN = 0.2; // of the window, fetched on each side so that small pans need no request
const MAX_WIDTH = 2800;
const WATCH_MS = 1000;

export class Fetcher {
  constructor(timeline) {
    this.timeline = timeline;
    const watching = setInterval(() => this.watch(), WATCH_MS);
    timeline.stop.signal.addEventListener("abort", () => clearInterval(watching));
  }

  get isTreeCurrent() {
    const [ours, theirs] = [this.timeline.tree.version, this.timeline.state.version];
    return ours[0] === theirs[0] && ours[1] >= theirs[1];
  }

  get needed() {
    return this.timeline.shown.flatMap(wantedBy);
  }

  // Whether more lanes are on their way.
  get isReading() {
    return this.timeline.host.live && (!this.isTreeCurrent || this.timeline.state.reading);
  }

  // Asks for the next thing, and says if anything is still to come.
  fetch() {
    const { timeline, needed, isTreeCurrent } = this;
    if (timeline.failure) return false;
    if (this.pending) return true;
    if (isTreeCurrent && !same(needed, this.wanted)) {
      this.wanted = needed;
      timeline.tell("want", { parts: needed });
    }
    const needsTree = !isTreeCurrent && this.treeAskedFor !== timeline.state.version;
    const task = needsTree ? this.fetchTree() : (this.fetchStrips() ?? this.fetchOverview() ?? this.fetchArrows());
    if (!task) return needed.length > 0;
    this.pending = task;
    task.finally(() => this.finish(task));
    return true;
  }

  finish(task) {
    if (this.pending !== task) return;
    this.pending = null;
    this.isSlow = false;
    this.timeline.draw();
  }

  // Messages can be lost, as when the connection drops. Replies come in order, so one that is overtaken will not come.
  async watch() {
    const task = this.pending;
    const isOverdue = task && task === this.watched;
    this.watched = task;
    this.overdue = isOverdue ? this.overdue + 1 : 0;
    if (!isOverdue) return;
    this.isSlow = true;
    this.timeline.redraw();
    if (!Number.isInteger(Math.log2(this.overdue))) return; // after 1, 2, 4, 8 ... rounds
    await this.timeline.tell("want", { parts: this.wanted ?? [] });
    if (this.pending === task) this.forget();
    this.finish(task);
  }

  forget() {
    this.lastRequest = null;
    this.treeAskedFor = null;
  }

  async fetchTree() {
    const { timeline } = this;
    this.treeAskedFor = timeline.state.version;
    const { data } = (await timeline.tell("tree", { version: timeline.tree.version })) ?? {};
    if (!data) return;
    const fresh = new Map(data.ranks.map((node) => [node.key, node]));
    const ranks = data.whole ? data.ranks : timeline.tree.ranks.map((node) => fresh.get(node.key) ?? node);
    timeline.tree = { ...data, ranks };
    this.wanted = null;
    timeline.relayout();
  }

  fetchStrips() {
    const { shown, view } = this.timeline;
    return this.fetchMissing(shown.flatMap(itemsOf), view.start, view.end, MARGIN);
  }

  fetchOverview() {
    const { layout, state } = this.timeline;
    const items = layout.overview ? itemsOf({ node: layout.overview, open: false }) : [];
    return this.fetchMissing(items.map((item) => ({ ...item, key: `overview ${item.key}` })), ...state.extent, 0);
  }

  fetchMissing(wanted, start, end, margin) {
    const { timeline } = this;
    const width = Math.min(timeline.width, MAX_WIDTH);
    const items = wanted.filter((item) => !timeline.strips.has(item.key, start, end, width));
    const extra = (end - start) * margin;
    const request = { items, span: [start - extra, end + extra], width: width * (1 + 2 * margin) * 1.001 + 4 };
    const { strips } = timeline;
    if (!items.length || (strips === this.lastRequest?.strips && same(request, this.lastRequest.request))) return null;
    this.lastRequest = { request, strips };
    return timeline.tell("strips", request).then((reply) => {
      if (reply?.data?.epoch !== timeline.state.epoch) return;
      for (const strip of unpack(reply.data, reply.buffers)) timeline.strips.add(strip);
      timeline.strips.trim();
    });
  }

  fetchArrows() {
    const { timeline } = this;
    const { arrows, epoch } = timeline.state;
    const ranks = [...new Set(timeline.shown.filter((line) => line.level).map((line) => line.rank))];
    const request = { ranks, span: [timeline.view.start, timeline.view.end] };
    if (!arrows || same(request, timeline.flows?.request)) return null;
    return timeline.tell("arrows", request).then((reply) => {
      if (arrows !== timeline.state.arrows || epoch !== timeline.state.epoch) return;
      timeline.flows = { bars: [], arrows: [], ...reply?.data, request };
    });
  }
}
