// The search box. Python counts the hits and steps through them; a saved page does so itself, among the bars it holds.
import { number } from "./timeline-format.js";

const TYPING_PAUSE_MS = 150;

export class Search {
  text = "";

  constructor(timeline) {
    this.timeline = timeline;
    this.box = Object.assign(document.createElement("input"), { type: "search", placeholder: "Search slices", ariaLabel: "Search slices" });
    this.box.addEventListener("input", () => this.typed());
    this.box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      event.stopPropagation();
      this.step(event.shiftKey ? -1 : 1);
    });
  }

  // Takes Python's text, unless the user is typing.
  follow(text) {
    if (document.activeElement !== this.box) this.text = this.box.value = text;
  }

  typed() {
    this.text = this.box.value;
    clearTimeout(this.typing);
    this.typing = setTimeout(() => this.timeline.set({ search: this.text }), TYPING_PAUSE_MS);
    this.timeline.redraw();
  }

  // As `State.query` in view/state.py.
  get query() {
    const { soughtName, whole_name, match_case } = this.timeline.state;
    if (this.text && this.text === soughtName) return { text: this.text, whole: true, matchCase: true };
    return { text: this.text.trim(), whole: whole_name, matchCase: match_case };
  }

  // For each name of a reply, whether the search finds it; null without a search.
  matches(legend) {
    const { text, whole, matchCase } = this.query;
    if (!text) return null;
    const asked = `${whole} ${matchCase} ${text}`;
    if (legend.asked !== asked) {
      const fold = (name) => (matchCase ? name : name.toLowerCase());
      const sought = fold(text);
      legend.matches = legend.names.map((name) => (whole ? fold(name) === sought : fold(name).includes(sought)));
      legend.asked = asked;
    }
    return legend.matches;
  }

  // What stands beside the box.
  get summary() {
    const { host, state, selected } = this.timeline;
    if (host.live) return state.found;
    if (!this.query.text) return "";
    const hits = this.savedHits();
    const at = hits.findIndex((hit) => isSameBar(hit, selected));
    if (at >= 0) return `${number(at + 1)} of ${number(hits.length)} in this page`;
    return `${number(hits.length)} ${hits.length === 1 ? "hit" : "hits"} in this page`;
  }

  step(by) {
    const { timeline } = this;
    clearTimeout(this.typing);
    timeline.room.touch();
    if (timeline.host.live) timeline.tell("hit", { by, search: this.text });
    else this.stepInPage(by);
  }

  stepInPage(by) {
    const { timeline } = this;
    const hits = this.savedHits();
    if (!hits.length) return timeline.chrome.update();
    const at = hits.findIndex((hit) => isSameBar(hit, timeline.selected));
    const next = at >= 0 ? at + by : hits.filter((hit) => hit.span[0] < timeline.view.start).length + Math.min(by, 0);
    const hit = hits.at(next % hits.length);
    const [start, end] = hit.span;
    timeline.selected = hit;
    timeline.focus = [`#${hit.track}`, hit.depth];
    timeline.zoomTo(hit.span, Math.min(Math.max((end - start) * 6, 500), timeline.span / 2));
    const way = timeline.tree.ranks.flatMap((rank) => wayTo(rank, hit.track));
    timeline.fold(Object.fromEntries(way.map((node) => [node.key, true])));
  }

  savedHits() {
    const hits = new Map();
    for (const [key, strips] of this.query.text ? this.timeline.strips.byKey : []) {
      const [, track, depth] = key.match(/^#(-?\d+):(\d+)$/)?.map(Number) ?? [];
      if (!track || this.timeline.layout?.byKey.get(`#${track}`)?.node.fixed) continue;
      for (const strip of strips) {
        const matches = this.matches(strip.legend);
        for (let i = 0; i < strip.count; i++) {
          if (!matches[strip.name[i]]) continue;
          const span = [strip.from[i], strip.to[i]].map((edge) => strip.start + edge * strip.unit);
          hits.set(`${track} ${strip.number[i]}`, { track, depth, number: strip.number[i], span });
        }
      }
    }
    return [...hits.values()].sort((a, b) => a.span[0] - b.span[0]);
  }
}

const isSameBar = (a, b) => a.track === b?.track && a.number === b?.number;

// The nodes from this one down to a lane; none if it is not inside.
function wayTo(node, track) {
  const below = (node.children ?? []).flatMap((child) => wayTo(child, track));
  return below.length || node.track === track ? [node, ...below] : [];
}
