// The keys. They go to the timeline under the pointer, else to the one that has the focus. All that it does not use
// stay the notebook's.
const SCROLL_PIXELS = 45;
// Keys that move for as long as they are held, by their place on the keyboard.
const GLIDES = {
  KeyW: { zoom: -1 },
  KeyS: { zoom: 1 },
  KeyA: { pan: -1 },
  KeyD: { pan: 1 },
  ArrowLeft: { pan: -1 },
  ArrowRight: { pan: 1 },
};

export class Keys {
  held = new Set();

  constructor(timeline) {
    this.timeline = timeline;
    // On the window and first, so that JupyterLab never sees ours: there, A adds a cell and D D deletes one.
    timeline.on(window, "keydown", (event) => this.press(event), { capture: true });
    timeline.on(window, "keyup", (event) => this.held.delete(event.code), { capture: true });
    timeline.on(window, "blur", () => this.held.clear());
  }

  get areOurs() {
    const focused = document.activeElement;
    if (focused?.isContentEditable || focused?.matches("input:not([type=checkbox]), textarea, select")) return false;
    const stage = document.querySelector(".pn-tl-stage:hover") ?? focused?.closest(".pn-tl-stage");
    return stage === this.timeline.chrome.stage;
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.timeline.layout || !this.areOurs) return;
    const action = this.actionOf(event);
    if (!action) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    this.timeline.room.touch();
    action();
  }

  actionOf({ code, key, shiftKey }) {
    const { timeline } = this;
    if (code in GLIDES) return () => this.hold(code);
    const { live } = timeline.host;
    const canScroll = timeline.layout.wholeHeight > timeline.height;
    const actions = {
      f: () => timeline.zoomToSelection(),
      0: () => timeline.fit(),
      z: () => timeline.undo(),
      "/": () => timeline.search.box.focus(),
      n: () => timeline.search.step(shiftKey ? -1 : 1),
      m: live && (() => this.mark()),
      "[": live && (() => timeline.tell("follow", { by: -1 })),
      "]": live && (() => timeline.tell("follow", { by: 1 })),
      ",": live && timeline.state.hasTrail && (() => timeline.tell("walk", { by: -1 })),
      ".": live && timeline.state.hasTrail && (() => timeline.tell("walk", { by: 1 })),
      escape: (timeline.selected || timeline.range) && (() => timeline.select(null)),
      arrowup: canScroll && (() => timeline.scrollTo(timeline.scroll - SCROLL_PIXELS)),
      arrowdown: canScroll && (() => timeline.scrollTo(timeline.scroll + SCROLL_PIXELS)),
    };
    return actions[key.toLowerCase()];
  }

  mark() {
    const { timeline } = this;
    const { point } = timeline.pointer;
    if (timeline.selected || timeline.range) return timeline.tell("mark", {});
    const rank = point ? timeline.pointer.lineAt(point.y)?.rank : undefined;
    timeline.tell("mark", { time: timeline.timeAt(point?.x ?? timeline.width / 2), rank });
  }

  // A tap moves a little; a held key moves on every frame.
  hold(code) {
    if (this.held.has(code)) return;
    this.held.add(code);
    const { timeline } = this;
    const { zoom, pan } = GLIDES[code];
    const glide = (seconds) => {
      if (zoom) timeline.zoom(Math.exp(zoom * 3.5 * seconds), timeline.pointer.point?.x);
      else timeline.pan(pan * 0.9 * seconds);
    };
    let last = performance.now();
    const frame = () => {
      if (!this.held.has(code) || timeline.stop.signal.aborted) return;
      const now = performance.now();
      glide(Math.min(now - last, 100) / 1000);
      last = now;
      requestAnimationFrame(frame);
    };
    timeline.pointer.hover(null);
    glide(0.04);
    requestAnimationFrame(frame);
  }
}
