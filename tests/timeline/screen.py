"""A timeline in Chromium as a user meets it: labels, the mouse, and the pixels of the canvas."""

from profnb.topics.timeline.chart import PALETTE, colour_of


class Screen:
    def __init__(self, page, nth=0):
        self.page, self.root = page, page.locator(".pn-timeline").nth(nth)
        self.canvas = self.root.locator("canvas")

    def ready(self):
        self.page.wait_for_timeout(50)
        self.page.wait_for_function("root => root.ariaBusy === 'false'", arg=self.root.element_handle())

    def get(self, expression):
        """Of `timeline`, the script's object."""
        return self.root.evaluate(f"({{ timeline }}) => {expression}")

    def until(self, condition):
        self.page.wait_for_function(f"({{ timeline }}) => {condition}", arg=self.root.element_handle())

    def label(self, text):
        return self.root.locator(".pn-tl-label", has=self.page.get_by_text(text, exact=True)).first

    def point(self, lane, share):
        self.label(lane).wait_for()
        self.ready()
        box = self.canvas.bounding_box()
        return box["x"] + share * box["width"], self.label(lane).bounding_box()["y"] + 5

    def drag(self, start, end, key):
        self.page.keyboard.down(key)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()
        self.page.keyboard.up(key)

    def painted(self, lane, name):
        """The first and last share of the width that has this name's colour, along the top of a lane's bars."""
        y = self.point(lane, 0)[1] - self.canvas.bounding_box()["y"]
        row = self.canvas.evaluate(
            "(c, y) => [...c.getContext('2d').getImageData(0, y, c.width, 1).data]", round(y) - 1
        )
        colour = [*bytes.fromhex(PALETTE[colour_of(name)][1:]), 255]
        xs = [x / (len(row) / 4) for x in range(len(row) // 4) if row[x * 4 : x * 4 + 4] == colour]
        return xs and (xs[0], xs[-1])

    def written(self):
        """The texts that one frame draws on the canvas."""
        self.ready()
        return self.root.evaluate("""({ timeline }) => {
            const context = timeline.chrome.canvas.getContext("2d"), texts = [];
            context.fillText = (text) => texts.push(text);
            timeline.draw();
            delete context.fillText;
            return texts;
        }""")
