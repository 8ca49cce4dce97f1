"""The definitions, followed to the letter."""


def brute_nesting(starts, ends, lanes):
    """Depths and self times."""
    every = range(len(starts))
    depth, rows = [0] * len(starts), {}
    for i in sorted(every, key=lambda i: (starts[i], -ends[i], i)):
        while rows.get((lanes[i], depth[i]), starts[i]) > starts[i]:
            depth[i] += 1
        rows[lanes[i], depth[i]] = ends[i]

    def inside(j, i):
        return lanes[j] == lanes[i] and depth[j] == depth[i] + 1 and starts[i] <= starts[j] and ends[j] <= ends[i]

    return depth, [ends[i] - starts[i] - sum(ends[j] - starts[j] for j in every if inside(j, i)) for i in every]
