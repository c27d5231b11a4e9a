"""PtyLab at its best on a simulated stack. It is an optional install: `pip install ptylab`."""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from microscope_simulator import Microscope

PASSES = (4, 8, 16)


def reconstruct(
    scope: Microscope, frames: np.ndarray, sines: np.ndarray
) -> list[tuple[np.ndarray, float]]:
    """Return mPIE's field and the seconds it had taken after each number of PASSES."""
    import PtyLab

    class ExactPupil(PtyLab.Engines.mPIE):
        def _probeWindow(self) -> None:
            self.probeWindow = np.abs(self.reconstruction.probe).squeeze() > 0.5

    def centred(transform, image: np.ndarray) -> np.ndarray:
        return np.fft.fftshift(transform(np.fft.ifftshift(image), norm="ortho"))

    tangents = sines / np.sqrt(1 - (sines**2).sum(1, keepdims=True))
    stored = {
        "ptychogram": frames,
        "wavelength": 1e-9 * scope.wavelength_nm,
        "encoder": 1e-3 * scope.distance_mm * tangents,
        "zled": 1e-3 * scope.distance_mm,
        "dxd": 1e-6 * scope.pixel_um,
        "magnification": 1.0,
        "NA": scope.na,
    }
    results = []
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = Path(folder) / "stack.hdf5"
        with h5py.File(path, "w") as file:
            file.update(stored)
        _, state, params, _, engine, _ = PtyLab.easyInitialize(
            path, engine=ExactPupil, operationMode="FPM", dummyMonitor=True
        )
        began = time.perf_counter()
        state.No = scope.side * scope.upsample
        state.initializeObjectProbe()
        central = centred(np.fft.ifft2, np.sqrt(frames[np.hypot(*sines.T).argmin()]))
        state.object[...] = np.pad(central, (state.No - scope.side) // 2)
        params.positionOrder, params.probeBoundary = "NA", True
        params.probePowerCorrectionSwitch = params.comStabilizationSwitch = False
        engine = ExactPupil(state, engine.experimentalData, params, engine.monitor)
        engine.betaObject, engine.betaProbe, engine.numIterations = 0.25, 0.05, max(PASSES)

        def keep(done: int, _: object) -> None:
            if done + 1 in PASSES:
                seconds = time.perf_counter() - began
                results.append((centred(np.fft.fft2, state.object.squeeze()), seconds))

        engine.reconstruct(vis_after_each_iteration=keep)
    return [result for result in results if np.isfinite(result[0]).all()]  # it can diverge
