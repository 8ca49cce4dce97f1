// The tree of lanes (see view/timeline/tree.py) folded into lines, each with its place on the screen.

export const OVERVIEW = 26;
export const HEAD = 50;

export function* lanesIn(node) {
  if ("track" in node) yield node;
  for (const child of node.children ?? []) yield* lanesIn(child);
}

export class Layout {
  constructor({ ranks, pinned }, expanded, look) {
    this.look = look;
    this.expanded = expanded;
    this.byKey = new Map();
    this.byTrack = new Map(); // its own line, or that of the closed group that holds it
    [this.lines, this.height] = this.fold(ranks);
    [this.pinned, this.pinnedHeight] = this.fold(pinned);
  }

  fold(nodes) {
    const lines = [];
    let y = 0;
    const add = (node, level, rank) => {
      const open = this.expanded[node.key] ?? node.open ?? false;
      const isLane = "track" in node;
      const rows = isLane && !("unit" in node) ? (open ? node.rows : 1) : 0;
      const { row, pad, counter, group } = this.look;
      const line = { node, level, rank, open, rows, y, height: rows ? rows * row + pad : isLane ? counter : group };
      lines.push(line);
      y += line.height;
      this.byKey.set(node.key, line);
      if (isLane || !open) for (const lane of lanesIn(node)) this.byTrack.set(lane.track, line);
      else {
        for (const child of node.children) add(child, level + 1, rank);
        if (node.needs?.length) add({ key: `${node.key}…`, label: "Reading…", waiting: true }, level + 1, rank);
      }
    };
    for (const node of nodes) add(node, 0, node.rank);
    return [lines, y];
  }

  // The top of a line on the screen.
  top(line, scroll) {
    return HEAD + line.y + (line.node.pinned ? 0 : this.pinnedHeight - scroll);
  }

  // Where the lines that scroll begin.
  get bodyTop() {
    return HEAD + this.pinnedHeight;
  }

  // The lines on a screen of this height, pinned ones last, each with its `top` and the `depths` that show.
  visible(scroll, height) {
    const shown = this.lines.filter((line) => line.y + line.height > scroll && this.top(line, scroll) < height);
    return [...shown, ...this.pinned].map((line) => {
      const top = this.top(line, scroll);
      const first = Math.max(0, Math.floor(((line.node.pinned ? 0 : this.bodyTop) - top - 3) / this.look.row));
      const end = Math.min(line.rows, Math.ceil((height - top) / this.look.row));
      return { ...line, top, depths: Array.from({ length: Math.max(0, end - first) }, (_, i) => first + i) };
    });
  }

  // The top of a slice's bar; that of its line if the bar is folded away. Undefined if its lane is not shown.
  barTop({ track, depth }, scroll) {
    const line = this.byTrack.get(track);
    return line && this.top(line, scroll) + 3 + (depth < line.rows ? depth * this.look.row : 0);
  }
}

// What a line draws. `strips.items_of` uses the same keys.
export function itemsOf({ node, open, depths }) {
  if ("unit" in node) return [{ key: node.key, curve: node.track }];
  if ("track" in node) return depths.map((depth) => ({ key: `${node.key}:${depth}`, bars: [node.track, depth] }));
  return open ? [] : (node.layers ?? []).map(([colour, rows]) => ({ key: `${node.key}:${colour}`, activity: rows }));
}

// What must be read before a line is complete.
export function wantedBy({ node, open, rank }) {
  return (open ? (node.needs ?? []) : node.glance ? [node.glance] : []).map((kind) => [rank, kind]);
}
