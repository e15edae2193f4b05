import random
import re
import unicodedata

import pytest

from spark_ml_data.sources.patterns import parse_pattern


def match(pattern, path):
    levels, entries, names = parse_pattern(pattern, where="here").levels, path.split("/"), {}
    for level, entry in zip(levels, entries, strict=True):
        if (names := level.match(entry, names)) is None:
            return None
    return names


@pytest.mark.parametrize(
    ("pattern", "path", "names"),
    [
        ("{n}_{label}.npy", "12_golden_retriever.npy", {"n": "12", "label": "golden_retriever"}),
        ("{scene}/{scene}_{frame}.png", "a_b/a_b_7.png", {"scene": "a_b", "frame": "7"}),
        ("{scene}/{scene}_{frame}.png", "a/b_7.png", None),
        ("{a}_{b}_{a}.png", "x_y_1_x_y.png", {"a": "x_y", "b": "1"}),
        ("{frame}.png", "007.PNG", {"frame": "007"}),
        ("im0.PNG", "im0.png", {}),
        ("im0.png", "IM0.png", None),
        ("{frame}.png", "_first [1] 50%.png", {"frame": "_first [1] 50%"}),
        ("a+b (1)/{{x}}{frame}.png", "a+b (1)/{x}1.png", {"frame": "1"}),
        ("café/{frame}.png", unicodedata.normalize("NFD", "café/é.png"), {"frame": "é"}),
        ("./a//{frame}.png", "a/1.png", {"frame": "1"}),
        ("{frame}.png", ".png", None),
        ("{frame}.png", "1.png.bak", None),
        ("{frame}.png", "._1.png", None),
        (".{frame}.png", ".1.png", {"frame": "1"}),
        ("{name}", "Thumbs.db", None),
        ("{scene}/1.png", "__MACOSX/1.png", None),
    ],
)
def test_a_path_gives_these_names(pattern, path, names):
    assert match(pattern, path) == names


def test_matching_agrees_with_a_lazy_regular_expression():
    rng = random.Random(0)
    matched = 0
    for _ in range(3000):
        names = rng.choices("xyz", k=rng.randint(1, 4))
        glue = [rng.choice(["_", "a", "_a"]) for _ in names[1:]] + [rng.choice(["", "_"])]
        pattern = "".join(f"{{{name}}}{text}" for name, text in zip(names, glue, strict=True))
        expression = "".join(
            (f"(?P={name})" if name in names[:at] else f"(?P<{name}>.+?)") + glue[at] for at, name in enumerate(names)
        )
        entry = "".join(rng.choices("ab__", k=rng.randint(1, 12)))
        if rng.random() < 0.5:
            entry = pattern.format(**{name: "".join(rng.choices("ab_", k=rng.randint(1, 3))) for name in names})
        expected = re.fullmatch(expression, entry)
        assert match(pattern, entry) == (expected and expected.groupdict()), (pattern, entry)
        matched += expected is not None
    assert 1500 < matched < 2900


def test_a_name_that_nearly_matches_in_countless_ways_is_settled():
    assert match("{a}_{b}_{c}_{d}_{e}_{f}_{g}-{h}.png", "_" * 200 + ".png") is None


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("/data/{frame}.png", "below the root"),
        ("../{frame}.png", "below the root"),
        ("images/", "below the root"),
        ("{frame.png", "unmatched brace"),
        ("{frame:06d}.png", "plain name"),
        ("{}.png", "plain name"),
        ("{a.__class__}.png", "plain name"),
        ("{a}{b}.png", "nothing between"),
        ("_".join(f"{{n{i}}}" for i in range(9)), "more than 8 names"),
    ],
)
def test_a_malformed_pattern_is_refused(pattern, message):
    with pytest.raises(ValueError, match=f"^here: .*{message}"):
        parse_pattern(pattern, where="here")
