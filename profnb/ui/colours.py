"""The colours of charts, live and as pictures. The greys suit light and dark pages."""

BLUE, ORANGE, GREEN, RED, PURPLE, TEAL = "#4c86e8", "#e8973a", "#3fa672", "#e05c5c", "#9a72d9", "#35aebd"
GREY, INK, GRID = "#9aa3af", "#7b8494", "rgba(128,136,150,0.2)"
PALETTE = [BLUE, ORANGE, GREEN, PURPLE, TEAL, RED, "#c9b037", "#d873b0", "#8c7a66", GREY]
WORSE, BETTER, BASELINE = RED, GREEN, GREY
SEQUENTIAL = [[0, "#dbe8fc"], [0.5, BLUE], [1, "#4b2a99"]]
DIVERGING = [[0, GREEN], [0.5, "#e4e7ec"], [1, RED]]
