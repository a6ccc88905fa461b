"""The networks. Images are float (n, 3, S, S) in 0-1, and a batch is a dict of tensors."""

from typing import Any, ClassVar, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.errors import UserError
from models.train.recipe import UNET, Recipe

Batch = dict[str, Tensor]
NECK_WIDTH = 64
GAIN = 3


def is_transformer(recipe: Recipe) -> bool:
    return timm.models.is_model_in_modules(recipe.backbone, ["vision_transformer"])


def resize(maps: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(maps, like.shape[2:], mode="bilinear")


def pooled(maps: Tensor, side: int) -> Tensor:
    """Averaged down to `side` cells a side. On Apple's GPUs, PyTorch can only do that for a whole factor."""
    return functional.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, side).to(maps.device)


def _block(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


def _timm(recipe: Recipe, **options: Any) -> Any:
    if not timm.is_model(recipe.backbone) or ":" in recipe.backbone:
        raise UserError(f"timm has no backbone '{recipe.backbone}'. Try resnet50, resnet18 or dinov2.")
    try:
        return timm.create_model(recipe.backbone, pretrained=recipe.pretrained, **options)
    except Exception as error:  # the hub's client and timm raise many types
        raise UserError(
            f"The backbone '{recipe.backbone}' could not be loaded ({type(error).__name__}). Pretrained weights "
            "are downloaded from Hugging Face once: connect to it, copy its cache from another machine, or "
            "add --no-pretrained."
        ) from error


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: dict[str, Any] = {}) -> None:  # noqa: B006 (only read)
        super().__init__()
        for name, default in ("mean", 0.5), ("std", 0.25):
            self.register_buffer(name, torch.tensor(config.get(name, default)).view(1, -1, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.std


class Transformer(nn.Module):
    """A frozen vision transformer. Its output, a batch's "tokens", is computed once for each image."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.side = max(round(recipe.size / 14), 1) * 14 if "patch14" in recipe.backbone else recipe.size
        self.model = _timm(recipe, img_size=self.side, num_classes=0)
        self.normalise = Normalise(self.model.pretrained_cfg)
        self.requires_grad_(False).eval()

    def forward(self, image: Tensor) -> Tensor:
        image = functional.interpolate(self.normalise(image), self.side, mode="bilinear")
        maps = self.model.forward_intermediates(image, indices=[-4, -1], norm=True, intermediates_only=True)
        return torch.cat(maps, 1)


class Neck(nn.Module):
    """The encoder on top of a `Transformer`. For a segmenter, one small layer adds the edges that it lacks."""

    def __init__(self, n_channels: int, with_detail: bool) -> None:
        super().__init__()
        self.detail = nn.Sequential(Normalise(), _block(3, 16, 4, 4)) if with_detail else None
        widths = [(n_channels, NECK_WIDTH, 1), (NECK_WIDTH, NECK_WIDTH), (NECK_WIDTH, NECK_WIDTH)]
        self.neck = nn.Sequential(nn.Dropout2d(0.1), *(_block(*each) for each in widths))
        self.widths = [16, NECK_WIDTH]

    def forward(self, batch: Batch) -> list[Tensor]:
        coarse = self.neck(batch["tokens"])
        return [self.detail(batch["image"]), coarse] if self.detail else [coarse]


class Convolutional(nn.Module):
    """A timm network as an encoder: it gives one feature map per stage, the finest first."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.model = _timm(recipe, features_only=True)
        if self.model.pretrained_cfg.get("fixed_input_size") or getattr(self.model, "output_fmt", "NCHW") != "NCHW":
            raise UserError(f"'{recipe.backbone}' is neither convolutional nor a plain ViT. Try resnet50 or dinov2.")
        self.normalise = Normalise(self.model.pretrained_cfg)
        self.widths: list[int] = self.model.feature_info.channels()
        names = ["conv1", "bn1", *(f"layer{stage + 1}" for stage in range(recipe.frozen_stages))]
        freeze = recipe.pretrained and recipe.frozen_stages and hasattr(self.model, "layer4")
        self.frozen = [getattr(self.model, name).requires_grad_(False) for name in names] if freeze else []

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.frozen:
            part.eval()
        return self

    def forward(self, batch: Batch) -> list[Tensor]:
        return list(self.model(self.normalise(batch["image"])))


class Network(nn.Module):
    """What the loop trains. Calling it gives the loss of a batch."""

    target: ClassVar[str]  # the entry of a batch that it learns, and is validated on

    def forward(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def probability(self, batch: Batch) -> Tensor:
        """The exported output, from the batch's "image" and "tokens" alone."""
        raise NotImplementedError

    def error(self, batch: Batch) -> Tensor:
        """The validation error of each example."""
        raise NotImplementedError


def encoder(recipe: Recipe, data: Batch, with_detail: bool) -> Neck | Convolutional:
    return Neck(data["tokens"].shape[1], with_detail) if is_transformer(recipe) else Convolutional(recipe)


class UNetDecoder(nn.Module):
    """From an encoder's maps to logits, at a quarter of the image's size or finer."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.levels, width = nn.ModuleList(), widths[-1]
        for level, skip in reversed(list(enumerate(widths[:-1]))):
            after = min(16 * 2**level, 128)
            merge = nn.Sequential(_block(after + skip, after), _block(after, after))
            self.levels.append(nn.ModuleList([_block(width, after, 1), merge]))
            width = after
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, maps: list[Tensor]) -> Tensor:
        level: Any
        result = maps[-1]
        for level, skip in zip(self.levels, reversed(maps[:-1]), strict=True):
            result = level[1](torch.cat([resize(level[0](result), skip), skip], 1))
        # Starting as background, with a steep head, a small study's few steps suffice for small lesions.
        return torch.as_tensor(GAIN * self.head(result) - 4)


class PaperUNet(nn.Module):
    """Stember et al. 2019: a standardised grey image, 3x3 filters, Glorot weights.

    The paper gives 20 layers but no widths. These are the 18 of the usual U-Net, from 32 filters, and a head.
    """

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256, 512]
        self.down = nn.ModuleList(map(self._pair, [1, *widths], widths))
        self.up = nn.ModuleList(self._pair(3 * width, width) for width in reversed(widths[:-1]))
        self.head = nn.Conv2d(widths[0], 1, 1)
        for name, parameter in self.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)

    @staticmethod
    def _pair(before: int, after: int) -> nn.Sequential:
        first, second = (nn.Conv2d(width, after, 3, padding=1) for width in (before, after))
        return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))

    def forward(self, batch: Batch) -> Tensor:
        grey = batch["image"].mean(1, keepdim=True)
        grey = grey - grey.mean((2, 3), keepdim=True)
        maps = [grey / (grey.square().mean((2, 3), keepdim=True) + 1e-6).sqrt()]
        for level, pair in enumerate(self.down):
            maps.append(pair(functional.max_pool2d(maps[-1], 2) if level else maps[-1]))
        for pair in self.up:
            coarse, skip = maps.pop(), maps.pop()
            maps.append(pair(torch.cat([resize(coarse, skip), skip], 1)))
        return torch.as_tensor(self.head(maps[-1]))


class Segmenter(Network):
    """Learns "mask": (n, 1, S, S) in 0-1."""

    target = "mask"

    def __init__(self, recipe: Recipe, data: Batch) -> None:
        super().__init__()
        self.cross_entropy = recipe.cross_entropy
        self.net: nn.Module
        if recipe.backbone == UNET:
            self.net = PaperUNet()
        else:
            down = encoder(recipe, data, with_detail=True)
            self.net = nn.Sequential(down, UNetDecoder(down.widths))

    def forward(self, batch: Batch) -> Tensor:
        logits = self.net(batch).float()
        mask = pooled(batch["mask"], logits.shape[2])
        # Dice forgives a wrong gaze mask more than cross-entropy does, but teaches little where the mask is empty.
        entropy = (functional.softplus(logits) * (mask.amax((2, 3), keepdim=True) == 0)).mean()
        return 1 - _dice(logits.sigmoid(), mask).mean() + self.cross_entropy * entropy

    def probability(self, batch: Batch) -> Tensor:
        return resize(self.net(batch).float(), batch["image"]).sigmoid()

    def error(self, batch: Batch) -> Tensor:
        return 1 - _dice((self.probability(batch) >= 0.5).float(), batch["mask"])


def _dice(a: Tensor, b: Tensor) -> Tensor:
    """Of each example; 1 where both are empty."""
    return (2 * (a * b).sum((1, 2, 3)) + 1) / ((a + b).sum((1, 2, 3)) + 1)
