"""Fast sampling of one normal and one gamma variate per report, which is most of a simulation's time.

NumPy's samplers generate one number at a time. These are the same exact methods on whole arrays, at half the cost.
"""

import math

import numpy as np

from crnsim.base.arrays import Floats

# The range of gamma shapes for the fast path. Below it rejections are too frequent; above it float32 is too coarse.
_MIN_SHAPE = 16
MAX_FLOAT32_SHAPE = 2_048
_UINT32_TO_UNIT = 2.0**-32


def sample_normal_and_gamma(rng: np.random.Generator, shape: float, size: tuple[int, int]) -> tuple[Floats, Floats]:
    """Sample two independent arrays of dimensions `size`: standard normal, and Gamma(`shape`) of unit scale.

    They are float32, or float64 if `shape` exceeds MAX_FLOAT32_SHAPE.
    """
    if not _MIN_SHAPE <= shape <= MAX_FLOAT32_SHAPE:
        dtype = np.float32 if shape < _MIN_SHAPE else np.float64
        return rng.standard_normal(size, dtype), rng.standard_gamma(shape, size, dtype)
    count = math.prod(size)
    integers = rng.bit_generator.random_raw((3 * count + 1) // 2).view(np.uint32)
    radius, angle, uniform = integers[: 3 * count].reshape(3, count).astype(np.float32)

    # Box and Muller's pair of normals. 32-bit uniforms reach 6.7 deviations.
    radius += 0.5
    radius *= _UINT32_TO_UNIT
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    angle *= 2 * math.pi * _UINT32_TO_UNIT
    normal = np.cos(angle)
    normal *= radius
    t = np.sin(angle, out=angle)
    t *= radius

    # Marsaglia and Tsang: d (1 + t)^3 is gamma, for a normal t of variance 1 / (9 d), once a few are rejected.
    d = shape - 1 / 3
    t *= 1 / math.sqrt(9 * d)
    bound = np.square(np.square(t, out=radius), out=radius)
    bound *= 2 * d / _UINT32_TO_UNIT  # The probability of rejection is below 2 d t^4.
    candidates = np.flatnonzero(uniform < bound)
    x = t[candidates].astype(float)
    rejection_probability = -np.expm1(3 * d * (np.log1p(x) - x + x**2 / 2 - x**3 / 3))
    rejected = candidates[uniform[candidates] * _UINT32_TO_UNIT < rejection_probability]
    t += 1
    gamma = np.square(t)
    gamma *= t
    gamma *= d
    gamma[rejected] = rng.standard_gamma(shape, len(rejected))
    return normal.reshape(size), gamma.reshape(size)
