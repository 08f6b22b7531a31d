"""Logs and steers the draws of `random` and numpy. Install before anything binds their functions."""

from __future__ import annotations

import functools
import itertools
import math
import random
import sys
import threading
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ddplint.explore.protocol import Draw, Steer
from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import is_importing_library, is_stdlib
from ddplint.patches import registry
from ddplint.programs.watched import watched

SAMPLES_FOR_QUANTILE = 20_000
"""An outcome of probability 0.001 is missing from this many samples twice in a billion times."""
MAX_STEERED_ELEMENTS = 256
_STEERED = "its draws are logged and steered"
_REPEATABLE = "the system's entropy would make each report differ"
_NUMPY_UNIT = ("random", "rand", "random_sample")
_NUMPY_OTHER = (
    "uniform", "randint", "integers", "choice", "binomial", "poisson", "geometric", "beta", "exponential",
    "normal", "randn", "standard_normal", "permutation", "shuffle", "multinomial", "dirichlet",
)  # fmt: skip
_NUMPY_JOINT = ("permutation", "shuffle", "multinomial", "dirichlet")
_NUMPY_UNBOUNDED = ("normal", "randn", "standard_normal", "exponential", "poisson", "geometric")


class PythonDraws:
    """Idle until `variation` is set, which only a rank process does."""

    def __init__(self) -> None:
        self.variation: Variation | None = None
        self.rank = 0
        self._entropy = itertools.count()
        self._samples: dict[Any, Any] = {}
        self._busy = False

    def install(self) -> None:
        self._install_random()
        self._install_numpy()
        self._install_seeding()

    def _active(self) -> Variation | None:
        drawing = self.variation and self.variation.in_step and not self._busy
        drawing = drawing and threading.current_thread() is threading.main_thread()
        return self.variation if drawing and not is_importing_library() else None

    def _fresh_seed(self) -> int:
        """Replaces the system's entropy, so that a report can be repeated."""
        assert self.variation
        if not is_importing_library():
            self.variation.depends_on_rank()
        return zlib.crc32(f"{self.rank}/{next(self._entropy)}".encode())

    def _log(self, own: Any, state: Callable[[], Any], size: int, values: int = 0) -> tuple[Draw, Any]:
        assert self.variation
        if own is not None:
            self.variation.use_own_generator(own)
        draw, steer = self.variation.draw(size, lambda: zlib.crc32(repr(state()).encode()), values)
        draw.escapes += size
        return draw, steer

    def _install_random(self) -> None:
        hidden = random.seed.__self__  # type: ignore[attr-defined]

        def patch(name: str) -> None:
            original = getattr(random.Random, name)

            def method(generator: random.Random, *bound: int) -> Any:
                value, variation = original(generator, *bound), self._active()
                if variation is None or _called_by_stdlib():
                    return value
                values = int(bound[0]) if bound else 0
                draw, steer = self._log(
                    None if generator is hidden else generator, generator.getstate, 1, values
                )
                if steer is not None:
                    at = variation.quantile(steer)
                    value = math.floor(at * values) if bound else at
                return watched(value, variation.watch_draw(draw, values or 1))

            registry.replace(f"random:Random.{name}", method, _STEERED)

        patch("random")
        patch("_randbelow")
        registry.replace("random:random", hidden.random, _STEERED)

    def _install_numpy(self) -> None:
        names = (*_NUMPY_UNIT, *_NUMPY_OTHER)
        for name in names:
            if hasattr(np.random, name):
                registry.patch(
                    f"numpy.random:{name}", functools.partial(self._numpy_function, name), _STEERED
                )

        def subclass(base: Any, state: Callable[[Any], Any]) -> Any:
            def method(name: str) -> Callable[..., Any]:
                def call(generator: Any, *args: Any, **kwargs: Any) -> Any:
                    bound = getattr(base, name).__get__(generator)
                    return self._numpy_draw(name, bound, lambda: state(generator), generator, args, kwargs)

                return call

            class Transparent(type):
                def __instancecheck__(cls, instance: Any) -> bool:
                    return isinstance(instance, base)

            methods = {name: method(name) for name in names if hasattr(base, name)}
            return Transparent(base.__name__, (base,), methods)

        def default_rng(original: Any, seed: Any = None) -> Any:
            if seed is None and self.variation:
                seed = self._fresh_seed()
            return np.random.Generator(original(seed).bit_generator)

        registry.patch(
            "numpy.random:Generator", lambda base: subclass(base, lambda it: it.bit_generator.state), _STEERED
        )
        registry.patch("numpy.random:RandomState", lambda base: subclass(base, base.get_state), _STEERED)
        registry.wrap("numpy.random:default_rng", default_rng, _REPEATABLE)

    def _numpy_function(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def function(*args: Any, **kwargs: Any) -> Any:
            return self._numpy_draw(name, original, np.random.get_state, None, args, kwargs)

        return function

    def _numpy_draw(
        self, name: str, sample: Any, state: Any, own: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        variation = self._active()
        if variation is None:
            return sample(*args, **kwargs)
        self._busy = True  # numpy's samplers call one another.
        try:
            value = sample(*args, **kwargs)
            draw, steer = self._log(own, state, 1 if value is None else np.size(value))
            draw.bounded = name not in _NUMPY_UNBOUNDED
            unit = name in _NUMPY_UNIT or (name == "uniform" and args in ((), (0, 1)) and not kwargs)
            joint = name in _NUMPY_JOINT or kwargs.get("replace") is False or False in _flags(args)
            if steer is not None and not joint and np.size(value) <= MAX_STEERED_ELEMENTS:
                if unit:
                    at = [variation.quantile(steer) for _ in range(np.size(value))]
                    value = np.reshape(at, value.shape) if np.ndim(value) else at[0]
                else:
                    key = (draw.stack.site, repr(args), repr(kwargs))
                    value = self._at_quantile(key, lambda: sample(*args, **kwargs), steer, value)
            return watched(value, variation.watch_draw(draw)) if unit else value
        finally:
            self._busy = False

    def _at_quantile(self, key: Any, sample: Callable[[], Any], steer: Steer, natural: Any) -> Any:
        """Steers any distribution, and only to values that it really gave."""
        assert self.variation
        if np.asarray(natural).dtype == object:
            return natural
        if key not in self._samples:
            self._samples[key] = np.sort([sample() for _ in range(SAMPLES_FOR_QUANTILE)], axis=0)
        value = self._samples[key][int(self.variation.quantile(steer) * SAMPLES_FOR_QUANTILE)]
        if not np.ndim(natural):
            return type(natural)(value)
        natural.flat[: 1 if steer.first_only else None] = value.flat[: 1 if steer.first_only else None]
        return natural

    def _install_seeding(self) -> None:
        """A step that seeds a global generator may make the ranks draw alike."""

        def seed(original: Any, *args: Any, **kwargs: Any) -> Any:
            if variation := self._active():
                variation.depends_on_rank()
            return original(*args, **kwargs)

        def construct(original: Any, generator: random.Random, x: Any = None) -> None:
            unseeded = x is None and self.variation and not _called_by_stdlib()
            original(generator, self._fresh_seed() if unseeded else x)

        for name in ("random:seed", "numpy.random:seed", "torch.random:manual_seed", "torch:manual_seed"):
            registry.wrap(name, seed, "only a second rank shows whether they now draw alike")
        registry.wrap("random:Random.__init__", construct, _REPEATABLE)


def _flags(args: tuple[Any, ...]) -> list[bool]:
    return [arg for arg in args if isinstance(arg, bool)]


def _called_by_stdlib() -> bool:
    """`tempfile` and the like draw too, but never decide what a model does."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename in (random.__file__, registry.__file__) and frame.f_back:
        frame = frame.f_back
    return is_stdlib(frame.f_code.co_filename)
