"""Two sources that between them have every kind of field, and every way of coming by one."""

import json

import imagecodecs
import numpy as np
from PIL import Image


def write_mixed(root, rows=7):
    """Returns the config, and what each row must hold, by id."""
    rng, expected = np.random.default_rng(0), {}
    for folder in ("real/cat", "real/dog", "real/disparity", "real/masks", "real/arrays", "sim/images", "sim/masks"):
        (root / folder).mkdir(parents=True)
    coco = {"images": [], "annotations": [], "categories": [{"id": 4, "name": "car"}, {"id": 9, "name": "bus"}]}
    table = ["n;label;weight"]
    for n in range(rows):
        label, name = ("cat", "dog")[n % 2], f"{n:03}"
        image, mask = rng.integers(0, 256, (12, 16, 3), np.uint8), rng.integers(7, 9, (12, 16), np.uint8)
        stored, array = rng.integers(0, 9, (12, 16), np.uint16) * 64, rng.integers(0, 256, (2, 3), np.uint8)
        Image.fromarray(image).save(root / f"real/{label}/{name}_left.png")
        (root / f"real/disparity/{name}.png").write_bytes(imagecodecs.png_encode(stored))
        np.save(root / f"real/arrays/{name}.npy", np.asfortranarray(array) if n == 3 else array)
        if n != 2:
            Image.fromarray(mask).save(root / f"real/masks/{name}.png")
        expected[f"real/{label}/{name}_left.png"] = {
            "image": image.transpose(2, 0, 1),
            "disparity": np.where(stored, stored / 256, np.nan),
            "mask": None if n == 2 else mask - 7,
            "array": array,
            "label": ["bird", "cat", "dog"].index(label),
            "objects": None,
        }

        Image.fromarray(image[:10]).save(path := root / f"sim/images/{name}.JPG")
        Image.fromarray(np.array([[1, 2, 3], [0, 0, 142]], np.uint8)[mask[:10] - 7]).save(
            root / f"sim/masks/{name}.png"
        )
        table.append(f"{name};bird;{n}")
        coco["images"].append({"id": n, "file_name": path.name, "height": 10, "width": 16})
        coco["annotations"] += [{"id": n, "image_id": n, "category_id": 4, "bbox": [1, 2, 3 + n, 4]}] * (n > 0)
        expected[f"sim/images/{name}.JPG"] = {
            "image": np.asarray(Image.open(path)).transpose(2, 0, 1),
            "mask": mask[:10] - 7,
            "label": 0,
            "weight": n,
            "objects": [[1, 2, 4 + n, 6]] if n else np.empty((0, 4)),
        }
    (root / "sim/labels.csv").write_text("\n".join(table))
    (root / "sim/coco.json").write_text(json.dumps(coco))

    real = {
        "image": "{label}/{n}_left.png",
        "disparity": {"path": "disparity/{n}.png", "divide_by": 256, "invalid": 0},
        "mask": {"path": "masks/{n}.png", "optional": True, "classes": {7: "road", 8: "car"}},
        "array": "arrays/{n}.npy",
    }
    sim = {"image": "images/{n}.jpg", "mask": {"path": "masks/{n}.png", "classes": {"1,2,3": "road", "#00008e": "car"}}}
    labels = [{"path": "labels.csv", "key": "n", "columns": {"weight": {"type": "int"}}}, {"coco": "coco.json"}]
    fields = {"image": "image", "disparity": "disparity", "mask": {"kind": "mask", "names": ["road", "car"]}}
    config = {
        "fields": fields | {"array": "array", "label": "class", "objects": "boxes"},
        "sources": {
            "sim": {"root": str(root / "sim"), "tags": {"domain": "simulated"}, "files": sim, "labels": labels},
            "real": {"root": str(root / "real"), "tags": {"domain": "real"}, "files": real},
        },
    }
    return config, expected
