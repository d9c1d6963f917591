"""Finds backends by their entry points, and loads each only when it is first needed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from onert_py.backend.contract import Config, Device, KernelGenerator, Options
from onert_py.errors import BackendError, ConfigError, OnertError, enough_memory

GROUP = "onert_py.backends"
PREFERENCE = ("cuda", "opencl", "jit", "cpu")
ALIASES = {"acl_cl": "opencl", "gpu_cl": "opencl", "acl_neon": "jit", "ruy": "jit", "xnnpack": "jit"}
# A list that was written for onert may name these. They count as unavailable, not as mistakes.
_ONERT_ONLY = ("trix", "ggml", "bcq", "train")


@functools.cache
def plugins() -> dict[str, metadata.EntryPoint]:
    found = {entry.name: entry for entry in metadata.entry_points(group=GROUP)}
    return {name: found[name] for name in (*PREFERENCE, *sorted(found)) if name in found}


def backend_id(name: object, origin: str) -> str:
    """The id for a name that the user gave in `origin`."""
    if isinstance(name, str):
        cleaned = name.strip().lower()
        for known in (name.strip(), ALIASES.get(cleaned, cleaned)):
            if known in plugins() or known in _ONERT_ONLY:
                return known
    raise ConfigError(f"{origin}: unknown backend {name!r}; the backends are {', '.join(plugins())}")


@dataclass(frozen=True, eq=False)
class Backend:
    id: str
    config: Config

    @functools.cached_property
    def generator(self) -> KernelGenerator:
        """Made on first use, since a backend may be passed over for its device."""
        with self.blamed():
            return self.config.kernel_generator()

    def blame(self, error: BackendError) -> BackendError:
        error.backend = error.backend or self.id
        return error

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Around calls that prepare code or memory. Whatever a compiler or a driver raises is this backend's fault."""
        try:
            with enough_memory():
                yield
        except BackendError as error:
            self.blame(error)
            raise
        except OnertError:
            raise
        except Exception as error:
            raise self.blame(BackendError(f"backend {self.id} failed: {error!r}")) from error


def load_backend(id: str, options: Options, starts: bool = True) -> Backend | str:
    """The backend, or why it is unavailable. Without `starts`, its Config is not initialized."""
    if id not in plugins():
        return "no plugin provides it"
    try:
        config = plugins()[id].load()(options)
        return (starts and config.initialize()) or Backend(id, config)
    except ConfigError:
        raise
    except Exception as error:  # one broken plugin must not take the others with it
        return f"its plugin failed to load ({type(error).__name__}: {error})"


@dataclass(frozen=True)
class BackendStatus:
    """A backend's devices, by index, or why it has none."""

    backend: str
    devices: tuple[Device, ...] = ()
    why_unavailable: str | None = None

    @property
    def available(self) -> bool:
        return self.why_unavailable is None


def devices() -> list[BackendStatus]:
    """Every installed backend, in the order of preference."""
    statuses = []
    for id in plugins():
        backend = load_backend(id, Options())
        if isinstance(backend, str):
            statuses.append(BackendStatus(id, why_unavailable=backend))
        else:
            statuses.append(BackendStatus(id, tuple(backend.config.devices())))
    return statuses
