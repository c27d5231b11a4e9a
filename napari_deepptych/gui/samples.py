"""The commands behind File > Open Sample."""

from functools import partial

from ..samples import load_sample
from .layers import LayerData
from .pauses import read_aside
from .stack_layers import stack_layer


def sample_layers(key: str) -> list[LayerData]:
    """Load a sample, with its instrument and suggested settings in the layer's metadata."""
    return [stack_layer(read_aside(load_sample, key))]


digit = partial(sample_layers, "digit")
amplitude_phase = partial(sample_layers, "amplitude-phase")
resolution_target = partial(sample_layers, "resolution-target")
blood_smear = partial(sample_layers, "blood-smear")
