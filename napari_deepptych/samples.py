"""The sample stacks: three simulated ones that ship, and a real one that is downloaded."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from .errors import InputError
from .io.contents import Stack

SAMPLES = {
    "digit": "Digit, 1% of the pixels",
    "amplitude-phase": "Amplitude and phase, camera array",
    "resolution-target": "Resolution target, LED array",
    "blood-smear": "Blood smear, real LED microscope (download)",
}
SUGGESTED_SETTINGS: dict[str, dict[str, Any]] = {
    "digit": {"method": "deep-ptych+", "prior": "digits"}
}
SMEAR_URL = (
    "https://raw.githubusercontent.com/SmartImagingLabUConn/Fourier-Ptychography/"
    "22968f29d796beb2eabceb532ce7240764a4cd0d/Data/bloodsmear_green.mat"
)
SMEAR_SHA256 = "fbe057677f2de81934ab0108d2659cb02440ad4aff5851322cdcda4e51fdd858"


def load_sample(key: str) -> Stack:
    """Load one of `SAMPLES`, with suggested `settings`, and its `truth` if it is simulated.

    >>> load_sample("digit").acquisition().frames.shape
    (81, 56, 56)
    """
    from .io.stacks import read_array, read_stack

    if key not in SAMPLES:
        raise InputError(f"There is no sample {key!r}. Choose from {', '.join(SAMPLES)}.")
    if key == "blood-smear":
        return replace(read_stack(_download_smear()), name=key, notes=())
    stack, truth = (
        Path(str(files("napari_deepptych_data").joinpath("sample_data", name)))
        for name in (f"{key}.tif", f"{key}-truth.tif")
    )
    return replace(
        read_stack(stack),
        truth=read_array(truth),
        settings=dict(SUGGESTED_SETTINGS.get(key, {})),
    )


def _download_smear() -> Path:
    import pooch

    cache, name = pooch.os_cache("napari-deepptych"), SMEAR_URL.rpartition("/")[-1]
    try:
        return Path(pooch.retrieve(SMEAR_URL, f"sha256:{SMEAR_SHA256}", name, cache))
    except (OSError, ValueError) as error:  # no connection; a wrong checksum
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"The blood smear could not be downloaded ({cause}). Try again, or save "
            f"{SMEAR_URL} in {cache}."
        ) from error
