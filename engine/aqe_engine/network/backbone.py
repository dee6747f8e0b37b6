"""A timm model as a source of feature maps."""

from collections.abc import Sequence

import timm
from torch import nn

from aqe_engine.errors import AqeError


def create_backbone(name: str, strides: Sequence[int], imagenet: bool) -> tuple[nn.Module, list[int]]:
    """Return a module that gives a feature map at each of `strides`, and the channels of those maps."""
    unfit = f"The backbone {name} does not give features at strides 2 to 32. Choose one that does, such as resnet18."
    stages = tuple(stride.bit_length() - 2 for stride in strides)  # timm counts from stride 2
    try:
        backbone = timm.create_model(name, imagenet, features_only=True, out_indices=stages)
        maps = backbone.feature_info.get_dicts()  # type: ignore[union-attr, operator]
    except (IndexError, AssertionError) as error:
        raise AqeError(unfit) from error
    if [each["reduction"] for each in maps] != list(strides):
        raise AqeError(unfit)
    return backbone, [each["num_chs"] for each in maps]
