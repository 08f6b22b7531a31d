"""Data sets of random pictures and sounds, in the layouts that their loaders expect."""

import pickle
import random
import struct
import wave
from pathlib import Path
from typing import Any

from survey.projects.data.writing import words, write, write_json


def imagenet(folder: Path) -> None:
    for label in range(4):
        _pictures(folder / f"train/n{label}", 260, "jpg")
        _pictures(folder / f"val/n{label}", 8, "jpg")


def pictures(folder: Path) -> None:
    _pictures(folder / "train", 128, "png")


def thumbnails(folder: Path) -> None:
    _pictures(folder, 1024, "png", (32, 32))


def captions(folder: Path) -> None:
    names = _pictures(folder / "train", 64, "png")
    write_json(folder / "train/metadata.jsonl", *({"file_name": name, "text": words(6)} for name in names))


def coco(folder: Path) -> None:
    for split, count in (("train2017", 64), ("val2017", 16)):
        names = _pictures(folder / split, count, "jpg", (640, 480))
        images = [{"id": n, "file_name": name, "width": 640, "height": 480} for n, name in enumerate(names)]
        box = {"area": 30000, "iscrowd": 0, "segmentation": []}
        boxes = [
            box | {"id": 2 * n + k, "image_id": n, "category_id": k, "bbox": [50 + 50 * k, 100, 200, 150]}
            for n in range(count)
            for k in (1, 2)
        ]
        kinds = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
        index = {"info": {}, "images": images, "annotations": boxes, "categories": kinds}
        write_json(folder / f"annotations/instances_{split}.json", index)


def boxes(folder: Path) -> None:
    for split, count in (("train", 64), ("val", 16)):
        for name in _pictures(folder / "images" / split, count, "jpg", (320, 240)):
            labels = (folder / "labels" / split / name).with_suffix(".txt")
            write(labels, "0 0.5 0.5 0.3 0.3\n1 0.3 0.4 0.2 0.2\n")
    write(folder / "data.yaml", "train: images/train\nval: images/val\nnames: {0: a, 1: b}\n")


def cifar(folder: Path) -> None:
    batches = folder / "data/cifar10/cifar-10-batches-py"  # mmengine's example has this path built in.
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        batch = {"data": _noise(1000, 3072), "labels": random.choices(range(10), k=1000)}
        write(batches / name, pickle.dumps(batch))
    write(batches / "batches.meta", pickle.dumps({"label_names": list("abcdefghij")}))


def mnist(folder: Path) -> None:
    for split, count in (("train", 60_000), ("t10k", 10_000)):
        images = struct.pack(">4I", 2051, count, 28, 28) + random.randbytes(count * 28 * 28)
        labels = struct.pack(">2I", 2049, count) + bytes(random.choices(range(10), k=count))
        write(folder / f"MNIST/raw/{split}-images-idx3-ubyte", images)
        write(folder / f"MNIST/raw/{split}-labels-idx1-ubyte", labels)


def speech(folder: Path) -> None:
    (folder / "wavs").mkdir(parents=True)
    for n in range(72):
        with wave.open(str(folder / f"wavs/{n}.wav"), "wb") as sound:
            sound.setparams((1, 2, 22050, 0, "NONE", ""))
            sound.writeframes(struct.pack("<22050h", *random.choices(range(-9000, 9000), k=22050)))
    for split, numbers in (("training", range(64)), ("validation", range(64, 72))):
        write(folder / f"{split}.txt", "".join(f"{n}|x\n" for n in numbers))


def episodes(folder: Path) -> None:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset  # type: ignore[import-not-found]

    camera = {"dtype": "image", "shape": (96, 96, 3), "names": ["height", "width", "channels"]}
    joints = {"dtype": "float32", "shape": (6,), "names": None}
    features = {"observation.images.top": camera, "observation.state": joints, "action": joints}
    dataset = LeRobotDataset.create("made/up", 10, features=features, root=folder, use_videos=False)
    for _ in range(4):
        for _ in range(32):
            frame = {name: _noise(6).astype("float32") / 255 for name in ("observation.state", "action")}
            dataset.add_frame(frame | {"observation.images.top": _noise(96, 96, 3), "task": "x"})
        dataset.save_episode()
    dataset.finalize()


def _noise(*shape: int) -> Any:
    import numpy

    return numpy.random.default_rng(random.getrandbits(32)).integers(0, 255, shape, dtype="uint8")


def _pictures(folder: Path, count: int, suffix: str, size: tuple[int, int] = (64, 64)) -> list[str]:
    from PIL import Image

    folder.mkdir(parents=True)
    names = [f"{n}.{suffix}" for n in range(count)]
    for name in names:
        Image.fromarray(_noise(8, 8, 3)).resize(size).save(folder / name)
    return names
