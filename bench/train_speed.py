"""The trainer beside a plain PyTorch loop: python -m bench.train_speed DATA WORK [NAME=VALUE...]

Both get the same model, batch, learning rate and images: Kvasir's as JPEGs of 1024x1024, large against small polyps.
Each time covers training and validation; the whole time also covers set-up, decoding and checkpoints.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from msgspec.structs import replace
from PIL import Image
from torchvision import transforms

from bench.train_studies import areas
from engine.images import ImageFolder
from models.train import loop, metrics
from models.train.cases import decode
from models.train.methods import ImageOnly
from models.train.recipe import make_recipe, parse_settings
from models.train.report import cell


def cpu_s():
    """With that of loader processes that have ended."""
    return sum(os.times()[:4])


class Jpegs(torch.utils.data.Dataset):
    def __init__(self, paths, labels, size):
        normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
        self.transform = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor(), normalise])
        self.paths, self.labels = paths, labels

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, i):
        return self.transform(Image.open(self.paths[i]).convert("RGB")), self.labels[i]


def plain(paths, labels, parts, recipe, seed, device, mark):
    torch.manual_seed(seed)
    data, workers = Jpegs(paths, labels, recipe.size), min(4, os.cpu_count())
    train, validation, test = (
        torch.utils.data.DataLoader(torch.utils.data.Subset(data, rows), recipe.batch, i == 0, num_workers=workers)
        for i, rows in enumerate(parts)
    )
    model = timm.create_model(recipe.backbone, pretrained=True, num_classes=2).to(device)
    optimiser = torch.optim.Adam(model.parameters(), recipe.lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.epochs * len(train))

    def scores(loader):
        with torch.no_grad():
            return torch.cat([model.eval()(images.to(device)).softmax(1)[:, 1] for images, _ in loader]).cpu().numpy()

    lowest = np.inf
    for _ in range(recipe.epochs):
        mark()
        model.train()
        for images, targets in train:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images.to(device)), targets.to(device)).backward()
            optimiser.step()
            schedule.step()
        if (error := np.mean((scores(validation) - labels[parts[1]]) ** 2)) < lowest:
            lowest, best = error, {name: each.clone() for name, each in model.state_dict().items()}
    mark()
    model.load_state_dict(best)
    return scores(test)


def ours(paths, labels, parts, recipe, seed, device, mark):
    class Timed(loop.Trainer):
        def _epoch(self, *arguments):
            mark()
            return super()._epoch(*arguments)

    def images(rows):
        keys = [(paths[row].name, None) for row in rows]
        pixels, _ = decode(ImageFolder(paths[0].parent), keys, recipe.size)
        return np.stack([pixels[key] for key in keys])

    train, validation, test = parts
    used = np.append(train, validation)
    with tempfile.TemporaryDirectory() as folder:
        trainer = Timed({"image": images(used), "label": labels[used]}, recipe, Path(folder), device)
        network, _ = trainer.fit(ImageOnly, loop.Run("speed", recipe, seed, train, validation, len(train)))
        mark()
    tester = loop.Trainer({"image": images(test)}, recipe, Path(), device)
    return tester.apply(network.probability, np.arange(len(test)))[:, 1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("settings", nargs="*", metavar="NAME=VALUE")
    parser.add_argument("--images", nargs=3, type=int, default=[512, 64, 142], metavar=("TRAIN", "VALIDATION", "TEST"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="CPU seconds, for a machine that has other work")
    given = parser.parse_args()
    fixed = {"augment": False, "schedule": "cosine", "min_steps": 1}
    recipe = make_recipe("classifier", **fixed | parse_settings(given.settings))
    shares = areas(given.data / "kvasir/masks")
    labels = (np.array(list(shares.values())) > np.median(list(shares.values()))).astype(int)
    paths = [given.work / "jpegs" / mask.name for mask in shares][: sum(given.images)]
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        if not path.exists():
            Image.open(given.data / "kvasir/images" / path.name).resize((1024, 1024)).save(path, quality=90)
    parts = np.split(np.arange(len(paths)), np.cumsum(given.images)[:2])
    arms = {
        "plain loop": (plain, recipe),
        "ours": (ours, recipe),
        "ours, nothing frozen": (ours, replace(recipe, frozen_stages=0)),
    }
    clock, loop.say, rows = cpu_s if given.cpu_time else time.perf_counter, lambda _: None, {arm: [] for arm in arms}
    with loop.devices() as device:
        for seed in range(given.seeds):
            for arm, (train, own) in arms.items():
                marks = [clock()]
                scores = train(paths, labels, parts, own, seed, device, lambda marks=marks: marks.append(clock()))
                times = {"epoch_s": float(np.median(np.diff(marks[1:]))), "whole_s": marks[-1] - marks[0]}
                rows[arm].append(times | {"auroc": metrics.auroc(labels[parts[2]], scores)})
                print(arm, seed, rows[arm][-1], flush=True)
    figures = {arm: metrics.over_seeds(runs) for arm, runs in rows.items()}
    print(f"\n{recipe.backbone}, {recipe.size} px, batch {recipe.batch}, {recipe.epochs} epochs, on {device}")
    for arm, own in figures.items():
        times = (
            f"{name} {own[name]['mean']:.2f} ({figures['plain loop'][name]['mean'] / own[name]['mean']:.2f}x)"
            for name in ("epoch_s", "whole_s")
        )
        print(f"{arm:22}", *times, f"AUROC {cell(own['auroc'])}", sep="  ")


if __name__ == "__main__":
    main()
