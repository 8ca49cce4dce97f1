// The picture's height: what its lanes need, within the screen, less room for the panel that a click brings up below.
const LEAST_HEIGHT = 110;
const USUAL_HEIGHT = [320, 900];
const AROUND = 270; // the browser window's height that goes to JupyterLab's bars and the view's controls
const PANEL = 190; // enough for a slice's name and facts
const TOUCH_MS = 5000;
const DOUBLE_CLICK_MS = 400;

export class Room {
  yielded = Infinity; // the most height while a panel shows
  touchedAt = -Infinity;

  constructor(timeline) {
    this.timeline = timeline;
    timeline.on(timeline.element, "pointerup", () => this.touch());
    timeline.on(window, "resize", () => timeline.layout && timeline.relayout());
  }

  touch() {
    this.touchedAt = performance.now();
  }

  get mostHeight() {
    const usual = Math.min(Math.max(innerHeight - AROUND, USUAL_HEIGHT[0]), USUAL_HEIGHT[1]);
    return Math.min(this.timeline.state.height ?? usual, this.yielded);
  }

  resizeStage() {
    const { layout, chrome } = this.timeline;
    const border = 2;
    const height = Math.max(Math.min(layout.wholeHeight + border, this.mostHeight), LEAST_HEIGHT);
    chrome.stage.style.height = `${height}px`;
  }

  // Only the user's own click moves the page. Otherwise the whole view is made to fit on one screen.
  panelChanged() {
    const { state, host } = this.timeline;
    clearTimeout(this.scrolling);
    if (!state.panel || !host.live) {
      this.yielded = Infinity;
    } else if (performance.now() - this.touchedAt < TOUCH_MS) {
      this.yieldToPanel();
      this.scrolling = setTimeout(() => this.scrollToPanel(), DOUBLE_CLICK_MS);
    } else if (!state.height && this.yielded === Infinity) {
      this.yielded = Math.max(innerHeight - AROUND - PANEL, 2 * LEAST_HEIGHT);
    }
  }

  // Takes the panel's room from the bottom of the picture, as far up as the pointer.
  yieldToPanel() {
    const { element, chrome, pointer } = this.timeline;
    const lacking = element.getBoundingClientRect().bottom + PANEL - visibleBottom(element);
    const least = Math.max(2 * LEAST_HEIGHT, (pointer.point?.y ?? 0) + 30);
    if (lacking > 0) this.yielded = Math.min(this.yielded, Math.max(chrome.stage.offsetHeight - lacking, least));
  }

  scrollToPanel() {
    const { element, pointer } = this.timeline;
    const panel = element.nextElementSibling;
    if (!panel || pointer.drag) return;
    const { top, bottom } = panel.getBoundingClientRect();
    const lacking = Math.min(bottom, top + PANEL - 20) - visibleBottom(element);
    if (lacking > 0) (scrollers(element)[0] ?? window).scrollBy({ top: lacking, behavior: "smooth" });
  }
}

function scrollers(element) {
  const found = [];
  for (let box = element.parentElement; box && box !== document.body; box = box.parentElement) {
    if (box.scrollHeight > box.clientHeight + 20 && /auto|scroll/.test(getComputedStyle(box).overflowY)) found.push(box);
  }
  return found;
}

function visibleBottom(element) {
  return Math.min(innerHeight, ...scrollers(element).map((box) => box.getBoundingClientRect().bottom));
}
