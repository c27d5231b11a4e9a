"""Every setting of a reconstruction and of training, declared once."""

from typing import Literal, Self

from pydantic import Field, model_validator

from .declaration import Declaration

Method = Literal["deep-ptych", "deep-ptych+", "deep-ptych+tv", "copram", "iera", "fp-tv"]
METHOD_TITLES: dict[Method, str] = {
    "fp-tv": "FP + (TV)",
    "deep-ptych+": "Deep Ptych+",
    "deep-ptych+tv": "Deep Ptych+ (TV)",
    "deep-ptych": "Deep Ptych",
    "iera": "IERA",
    "copram": "CoPRAM",
}
PRIOR_METHODS: tuple[Method, ...] = ("deep-ptych", "deep-ptych+", "deep-ptych+tv")
SHIPPED_PRIORS = ("digits", "blood-cells", "general")
# The settings that a form shows at once; it folds the others away.
BASIC = ("method", "prior", "device", "effort")


class Computation(Declaration):
    """What reconstruction and training have in common."""

    device: str = Field(
        default="auto", description="auto (CUDA, then MPS, then the CPU), cpu, mps, cuda or cuda:N."
    )
    seed: int = Field(
        default=0, ge=0, lt=2**31, description="The same seed on one device gives the same result."
    )


class Settings(Computation):
    """How to reconstruct. None means: chosen from the data."""

    method: Method | None = Field(
        default=None,
        description="By default deep-ptych+, or at fast effort with no prior named, fp-tv.",
    )
    prior: str | None = Field(
        default=None,
        description="For the Deep Ptych methods: a shipped name or a file. By default general.",
    )
    effort: Literal["fast", "standard", "thorough"] = Field(
        default="standard",
        description="Trades time for accuracy. fast skips every search and fits only the pupil.",
    )
    upsample: int | None = Field(
        default=None,
        ge=1,
        le=32,
        description="Object pixels per frame pixel. By default what prior or aperture needs.",
    )
    calibrate: bool = Field(
        default=True,
        description="Check and refine the instrument: orientation, focus, pupil, positions, gains.",
    )
    search: bool = Field(
        default=True,
        description="Search for frame order, orientation and focus. Needless once calibrated.",
    )
    examine: bool = Field(
        default=False,
        description="Also measure resolution and held-out misfit, by three more reconstructions.",
    )
    tile_px: int | None = Field(
        default=None,
        ge=16,
        description="Side of a tile in frame pixels. By default 256, or 304 at fast effort.",
    )
    overlap_px: int | None = Field(
        default=None,
        ge=8,
        description="The least overlap of tiles in frame pixels. Usually 48 or 56.",
    )
    free_pupil: bool = Field(
        default=False, description="Calibrate every sample of the pupil, beyond its Zernike terms."
    )
    extrapolate: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Pupil radii that general draws past the aperture. 0 unless LEDs were skipped.",
    )
    white_level: float | None = Field(
        default=None,
        gt=0,
        description="What a clear specimen gives, in the frames' units. Bounds the amplitude.",
    )
    noise: float | None = Field(
        default=None,
        ge=0,
        description="Standard deviation of the noise on amplitudes, in their units.",
    )
    objective: Literal["weighted", "poster"] = Field(
        default="weighted",
        description="weighted sets each weight from the noise; poster uses the fixed λ and λ₂.",
    )
    prior_weight: float | None = Field(
        default=None, gt=0, description="λ: the pull toward the generator. The poster's is 0.01."
    )
    tv_weight: float | None = Field(
        default=None, ge=0, description="λ₂: the weight of total variation. The poster's is 0.0001."
    )
    optimiser: Literal["lbfgs", "adam"] = Field(
        default="lbfgs", description="The poster uses adam; lbfgs is faster."
    )
    learning_rate: float = Field(default=0.05, gt=0, description="Adam's step size.")
    steps: int | None = Field(
        default=None, ge=1, le=1_000_000, description="Steps in all. By default set by the effort."
    )
    starts: int | None = Field(
        default=None, ge=1, le=64, description="Latents tried briefly, of which the best goes on."
    )
    basis: Literal["dct", "pixel", "fourier", "block"] | None = Field(
        default=None, description="The basis in which CoPRAM's image is sparse."
    )
    sparsity: float = Field(
        default=0.25, gt=0, le=1, description="The share of coefficients that CoPRAM may keep."
    )

    @model_validator(mode="after")
    def _prior_matches_method(self) -> Self:
        if self.method == "deep-ptych" and self.prior is None:
            raise ValueError(
                "Deep Ptych needs a prior of the specimen's class. Name one (digits, blood-cells "
                "or a file), or leave the method open."
            )
        return self

    @property
    def chosen_method(self) -> Method:
        """The method that will run."""
        plain = self.effort == "fast" or self.tv_weight is not None or self.objective == "poster"
        return self.method or ("fp-tv" if plain and not self.prior else "deep-ptych+")

    @property
    def chosen_prior(self) -> str | None:
        """The prior that it will use."""
        return (self.prior or "general") if self.chosen_method in PRIOR_METHODS else None


class TrainingSettings(Computation):
    """How to train a prior."""

    kind: Literal["vae", "gan", "general"] = Field(
        default="vae",
        description="vae or gan: one class of image at one size. general: fields of any size.",
    )
    minutes: float = Field(default=10, gt=0, description="Time spent learning, in minutes.")
    size: int | None = Field(
        default=None,
        ge=16,
        le=512,
        description="Side of a vae's or gan's images in pixels. By default the training images'.",
    )
    patches: bool = Field(
        default=False, description="Cut random patches of that size instead of resizing."
    )
    checkpoint: str | None = Field(
        default=None, description="A file that is kept up to date, and resumed from if it exists."
    )
    latent_size: int | None = Field(
        default=None, ge=2, le=2048, description="Latent values. By default set by the image size."
    )
    width: int = Field(default=16, ge=4, le=256, description="Features in the finest layer.")
    half_precision: bool = Field(
        default=False,
        description="Train a general prior in bfloat16: faster only on hardware that has it.",
    )
    workers: int = Field(
        default=0,
        ge=0,
        le=64,
        description="Processes that simulate stacks for a general prior, to keep a GPU busy.",
    )
    credit: str = Field(
        default="", description="Source and licence of the images, stored in the prior's file."
    )
