"""The access policy that senses bands at random."""

from crnsim.access.base import AccessPolicy, Spectrum
from crnsim.base.arrays import Floats


class RandomAccess(AccessPolicy, name="random"):
    """Senses uniformly random bands, independently in each round."""

    takes_stacks = True

    def setup(self, spectrum: Spectrum) -> None:
        self._spectrum = spectrum

    def choose(self) -> Floats:
        return self._spectrum.rng.random(self._spectrum.shape)
