"""Two serving runs with other requests are compared by their like steps."""

import profnb
from profnb.query.baseline import Comparison
from profnb.synthetic import synthesize_serving
from profnb.topics.serving.matching import like_against_like


def test_both_sides_keep_the_same_mix_of_decode_steps(tmp_path):
    truths = [synthesize_serving(tmp_path / str(seed), ranks=1, steps=25, layers=3, seed=seed) for seed in (1, 2)]
    now, base = (profnb.open(truth.path) for truth in truths)
    matched, notes = like_against_like(Comparison.of(now._store, baseline=base))
    kept = [
        sorted((truth.timetable.batches[step].kind, truth.timetable.batches[step].requests) for step in side.steps)
        for truth, side in zip(truths, matched.sides, strict=True)
    ]
    assert kept[0] == kept[1] and {kind for kind, _ in kept[0]} == {"decode"}
    assert len(set(kept[0])) > 1 and "with the same batch" in notes[0]


def test_training_steps_stay_as_they_are():
    now, base = (profnb.open(profnb.sample(name)) for name in ("regressed", "baseline"))
    comparison = Comparison.of(now._store, baseline=base)
    assert like_against_like(comparison) == (comparison, [])
