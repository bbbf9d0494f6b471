import json
import shutil

import pytest
import torch
from PIL import Image
from shapes import touch
from toy_data import write_benchmark

from pairsight import InputError
from pairsight.data.benchmark import METADATA, SPLIT_FOLDER
from pairsight.data.sources import read_data
from pairsight.data.verification import verify


@pytest.mark.parametrize("mark", ["_", " ", "/"])
@pytest.mark.parametrize("top", ["", "train/"])
def test_labelled_folders(tmp_path, mark, top):
    names = [f"red{mark}hat/a.JPG", f"Red{mark}cap/b.heic", f"red{mark}hat/._a.JPG", ".DS_Store"]
    touch(tmp_path, *(top + name for name in names))
    data = read_data(tmp_path)
    assert sorted(record.pair for record in data.records) == [("red", "cap"), ("red", "hat")]
    assert {record.split for record in data.records} == {"train" if top else None}
    assert not data.problems


def test_a_stray_folder_does_not_turn_splits_into_attributes(tmp_path):
    touch(tmp_path, "train/red_hat/a.jpg", "test/red_hat/b.jpg", "extra/red_hat/c.jpg")
    data = read_data(tmp_path)
    assert (data.all_pairs(), [p.kind for p in data.problems]) == (
        {("red", "hat")},
        ["unknown split"],
    )


def test_a_folders_label_table_wins_over_folder_names(tmp_path):
    touch(tmp_path, "2025/01/a.jpg", "2026/02/b.jpg")
    (tmp_path / "labels.csv").write_text("image,attribute,object\n2025/01/a.jpg,red,hat")
    assert read_data(tmp_path).all_pairs() == {("red", "hat")}


def test_folder_names_that_could_be_read_two_ways_are_problems(tmp_path):
    touch(tmp_path, "dark red_rain coat/a.jpg", "pale_blue_hat/a.jpg", "loose.jpg")
    data = read_data(tmp_path)
    assert [record.pair for record in data.records] == [("dark red", "rain coat")]
    assert [problem.kind for problem in data.problems] == ["unlabelled folder"] * 2


@pytest.mark.parametrize(
    "place",
    [
        lambda entry: f"images/{entry['image']}",
        lambda entry: f"release_dataset/images/{entry['image'].replace('_', ' ')}",
        lambda entry: f"_images/{entry['_image']}",
        lambda entry: f"ut-zap50k-images/{entry['_image']}",
    ],
)
def test_benchmark_layouts(tmp_path, place, command):
    status, output, _ = command("data", "check", write_benchmark(tmp_path, place), "--json")
    report = json.loads(output)
    assert [report[key] for key in ("images", "attributes", "objects", "pairs")] == [14, 2, 2, 4]
    assert (status, report["problems"], report["splits"]["val"]["unseen_images"]) == (0, [], 2)


def test_check_finds_each_kind_of_problem(tmp_path, command):
    images = write_benchmark(tmp_path) / "images"
    (images / "Faux.Fur_Boots/0.jpg").unlink()
    (images / "Faux.Fur_Flats/1.jpg").write_bytes(b"not a photo")
    shutil.copy(images / "Wool_Boots/2.jpg", images / "Wool_Boots/6.jpg")
    Image.open(images / "Wool_Boots/5.jpg").save(images / "Wool_Boots/8.jpg", "PNG")
    with (tmp_path / SPLIT_FOLDER / "train_pairs.txt").open("a") as file:
        file.write("Silk Boots\n")
    status, output, _ = command("data", "check", tmp_path, "--json")
    found = {problem["kind"]: problem["message"] for problem in json.loads(output)["problems"]}
    assert status == 2
    assert "0.jpg" in found["missing image"]
    assert "1.jpg" in found["unreadable image"]
    assert "6.jpg" in found["image in two splits"]
    assert "8.jpg" in found["near-duplicate"]
    assert "Silk Boots" in found["pair without images"]


def test_metadata_without_images_is_one_problem(tmp_path):
    shutil.rmtree(write_benchmark(tmp_path) / "images")
    (problem,) = verify(read_data(tmp_path))[0].problems
    assert problem.message.startswith("All 14 images are missing")


def test_the_old_cgqa_is_recognised(tmp_path):
    lines = [f"a{i % 451} o{i}\n" for i in range(868)]
    with (write_benchmark(tmp_path) / SPLIT_FOLDER / "train_pairs.txt").open("a") as file:
        file.writelines(lines)
    assert read_data(tmp_path).problems[0].kind == "old C-GQA"


def test_metadata_is_never_unpickled_freely(tmp_path):
    torch.save([tmp_path], write_benchmark(tmp_path) / METADATA)
    with pytest.raises(InputError, match="cannot be read safely"):
        read_data(tmp_path)
