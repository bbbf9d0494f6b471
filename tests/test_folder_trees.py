"""What the levels and the names of labelled folders stand for."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapes import kinds, read, touch

from pairsight import InputError
from pairsight.data.folder_levels import read_levels
from pairsight.data.folder_names import divide_names

GRID = list(product(["red", "blue", "worn"], ["hat", "cap", "train"]))
SIDES = [
    ("train", "val", "test"),
    ("Training Set", "dev", "eval"),
    ("my_train", "my_val", "my_test"),
]


def draw(root, *templates, pairs=GRID):
    for number, (a, o) in enumerate(pairs):
        touch(root, *(template.format(a=a, o=o, n=number) for template in templates))


@given(
    labels=st.sampled_from(["{a}_{o}", "{a} {o}", "{a}-{o}", "{a}___{o}", "{a}/{o}"]),
    above=st.sampled_from([[], ["export v2"], ["unzipped", "images"]]),
    below=st.sampled_from([[], ["images"]]),
    place=st.integers(0, 4),
    sides=st.none() | st.sampled_from(SIDES),
)
def test_wrappers_and_sides_may_be_at_any_level(labels, above, below, place, sides):
    expected = {}
    for (a, o), (number, side) in product(GRID, enumerate(sides or [None])):
        names = [*above, *labels.format(a=a, o=o).split("/"), *below]
        names[place:place] = [side] * bool(side)
        expected[tuple(names)] = (a, o), side and SIDES[0][number]
    found = read_levels(expected, None)
    assert {f: (found.pairs.get(f), found.sides.get(f)) for f in expected} == expected


WORDS = st.lists(st.text("abcdefgh", min_size=3, max_size=3), min_size=12, max_size=12, unique=True)


@given(WORDS, st.lists(st.integers(1, 2), min_size=6, max_size=6), st.sampled_from("_ -"))
def test_a_full_grid_of_names_is_divided_between_its_labels(words, lengths, mark):
    labels = [mark.join(words[2 * i : 2 * i + length]) for i, length in enumerate(lengths)]
    expected = {
        f"{a}{mark}{o}": (a.replace("_", " "), o.replace("_", " "))
        for a, o in product(labels[:3], labels[3:])
    }
    assert divide_names(expected) == expected


@pytest.mark.parametrize(
    ("siblings", "name", "halves"),
    [
        ("red hat|blue cap", "sea_green hat", ("sea green", "hat")),
        ("red hat|blue coat", "red_rain coat", ("red", "rain coat")),
        ("red_hat|blue_cap", "blue-hat", ("blue", "hat")),
        ("red_hat|blue_cap", "t-shirt", None),
        ("dark_cap|red_hat", "dark_red_hat", None),
        ("Leek___rust", "Bean,_runner___leaf_spot", ("Bean, runner", "leaf spot")),
        ("v-neck|jeans", "t-shirt", None),
    ],
)
def test_a_name_is_divided_as_its_siblings_show_or_not_at_all(siblings, name, halves):
    assert divide_names([*siblings.split("|"), name]).get(name) == halves


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("{o}/{a}", "object/attribute"),
        ("{o}_{a}", "object/attribute"),
        ("all/{o}-{a}", "object_attribute"),
        ("shop/{o}/new/{a}/more", "*/object/*/attribute"),
        ("batch{n}/{a}/{o}", None),
    ],
)
def test_levels_as_stated(template, pattern, tmp_path):
    draw(tmp_path, f"{template}/1.jpg")
    data = read(tmp_path, folders=pattern)
    assert (data.all_pairs(), data.problems) == (set(GRID), [])


@pytest.mark.parametrize("template", ["batch {0}/{{a}}_{{o}}", "{{a}}_{{o}}/{0}"])
def test_batches_and_views_are_no_labels(template, tmp_path):
    draw(tmp_path, *(template.format(name) + "/1.jpg" for name in ("front", "back")))
    data = read(tmp_path)
    assert (data.all_pairs(), data.problems) == (set(GRID), [])


@pytest.mark.parametrize("pattern", ["object", "colour/object", "object/attribute/object"])
def test_a_pattern_must_name_both_labels_once(pattern, tmp_path):
    with pytest.raises(InputError, match="name attribute and object once each"):
        read(tmp_path, folders=pattern)


def test_two_levels_stay_labels_though_one_looks_like_pairs(tmp_path):
    pairs = list(product(["dark_red", "dark_blue", "pale_red", "pale_blue"], ["hat", "cap"]))
    draw(tmp_path, "{a}/{o}/1.jpg", pairs=pairs)
    data = read(tmp_path)
    assert (data.all_pairs(), kinds(data)) == (set(pairs), ["unclear folders"])
    assert "'attribute_object/*'" in data.problems[0].message
    assert not read(tmp_path, folders="attribute/object").problems


@pytest.mark.parametrize("pattern", [None, "attribute_object/group"])
def test_a_products_folder_is_a_group(pattern, tmp_path):
    draw(tmp_path, "{a}_{o}/a{n}/1.jpg", "{a}_{o}/a{n}/2.jpg", "{a}_{o}/b{n}/1.jpg")
    data = read(tmp_path, folders=pattern)
    assert (data.all_pairs(), len({r.group for r in data.records})) == (set(GRID), 2 * len(GRID))


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{a}_{o}/1.jpg", "{a}_{o}/1-seg.png"),
        ("{a}_{o}/1.jpg", "{a}_{o}/masks/1.png"),
        ("{a}_{o}/1.jpg", "masks/{a}_{o}/1.png"),
        ("{a}/{o}/images/1.jpg", "{a}/{o}/labels/1.png"),
        ("images/{a}_{o}/1.jpg", "Annotations/{a}_{o}/1.png"),
    ],
)
def test_masks_are_left_out_and_counted(photo, mask, tmp_path):
    draw(tmp_path, photo, mask)
    data = read(tmp_path)
    assert (data.all_pairs(), len(data.records), data.problems) == (set(GRID), len(GRID), [])
    assert data.notes[0].startswith(f"{len(GRID)} images are masks")


def test_a_mask_and_a_missing_label_can_be_labels(tmp_path):
    pairs = list(product(["red", "no_label"], ["mask", "train", "picture"]))
    draw(tmp_path, "{a}/{o}/1.jpg", "{a}/{o}/face_mask.jpg", pairs=pairs)
    data = read(tmp_path)
    assert (data.all_pairs(), len(data.records)) == (set(pairs), 12)


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "to-sort/may", "New folder (2)"])
def test_a_placeholder_folder_is_left_out_with_a_warning(name, tmp_path):
    draw(tmp_path, "{a}_{o}/1.jpg", name + "/1.jpg")
    data = read(tmp_path)
    assert (data.all_pairs(), kinds(data)) == (set(GRID), ["placeholder folder"])


def test_a_set_for_finding_anomalies_gets_its_order_and_a_new_split(tmp_path):
    pairs = list(product(["ok", "bent"], ["nut", "bolt"]))
    draw(tmp_path, "{o}/train/ok/1.png", "{o}/test/{a}/1.png", "{o}/gt/{a}/1.png", pairs=pairs)
    data = read(tmp_path)
    assert (data.all_pairs(), [r.split for r in data.records]) == (set(pairs), [None] * 6)
    assert "trains on 'ok' alone" in data.notes[-1]


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        (["a_jpg.rf." + "0f" * 16, "a_jpg.rf." + "1e" * 16, "b_jpg.rf." + "2d" * 16], [2]),
        (["a", "a_aug_1", "a_flip_rot90", "aug_2_a", "a - Copy (2)", "b"], [5]),
        (["7_aug1", "7_aug2", "8_aug1", "8_aug2"], [2, 2]),
        (["img_aug_1", "img_aug_2", "img_" + "0f" * 16, "img_" + "1e" * 16, "a (1)", "a (2)"], []),
    ],
)
def test_copies_of_a_photo_share_a_group(names, groups, tmp_path):
    touch(tmp_path, *(f"red_hat/{name}.jpg" for name in names), f"red_cap/{names[0]}.jpg")
    found = [record.group for record in read(tmp_path).records if record.group]
    assert [found.count(group) for group in set(found)] == groups
