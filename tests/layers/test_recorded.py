"""Recorded modules and autograd's ops win over the kernels' names."""

import json

import profnb
from profnb.synthetic import synthesize


def test_a_pipeline_with_experts(tmp_path):
    truth = synthesize(tmp_path / "run", ranks=4, tp=1, pp=2, ep=2, layers=3, steps=1, detail=["stacks"])
    rows = profnb.open(truth.path).layers().dropna(subset="layer")
    passes = rows.groupby(["rank", "microbatch", "direction"])[["layer", "block"]]
    in_order = [[layer, block] for layer in range(3) for block in ("attention", "moe")]
    assert len(passes) == 4 * 2 * rows["microbatch"].nunique()
    for (_, _, direction), blocks in passes:
        assert blocks.values.tolist() == (in_order if direction == "forward" else in_order[::-1])


def test_modules_place_kernels_whose_names_say_nothing(tmp_path):
    events, right = [], []

    def event(category, name, start, length, tid=1, **args):
        pid = int(category != "kernel")
        events.append({"ph": "X", "cat": category, "name": name, "ts": 1e9 + start, "dur": length, "pid": pid})
        events[-1] |= {"tid": tid, "args": args}

    for layer in range(3):
        event("python_function", f"nn.Module: Block_{layer}", 100 * layer, 99)
        for half, (module, block) in enumerate([("SelfAttention", "attention"), ("FeedForward", "mlp")]):
            event("python_function", f"nn.Module: {module}_{layer}", 100 * layer + 50 * half + 1, 45)
            for number in range(2):
                start, link = 100 * layer + 50 * half + 20 * number + 2, {"External id": len(events)}
                event("cpu_op", "aten::op", start, 10, **link)
                event("cuda_runtime", "cudaLaunchKernel", start + 1, 2, correlation=start, **link)
                event("kernel", f"k{start}", start + 5, 5, 7, correlation=start, stream=7, device=0, **link)
                right.append([layer, block])
    (path := tmp_path / "a.pt.trace.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    assert profnb.open(path).sql("SELECT layer, block FROM kernel ORDER BY start_ns").values.tolist() == right
