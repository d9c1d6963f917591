"""`onert-py tune`"""

from typing import Annotated

import typer

from onert_py.backend.contract import Tuned
from onert_py.backend.discovery import Backend, load_backend
from onert_py.cli import options
from onert_py.cli.report import duration
from onert_py.dry_run import dry_run
from onert_py.errors import BackendError
from onert_py.scheduling.settings import Settings, read_settings


def tune(
    model: options.ModelPath,
    candidates: Annotated[int, typer.Option(min=1, help="Tiles to time for each kernel.")] = 24,
    backends: options.Backends = None,
    device: options.Device = None,
    fp16: options.Fp16 = None,
    signature: options.Signature = None,
) -> None:
    """Time tiles for each of a model's GPU kernels, and keep the fastest for later sessions on this device."""
    backend = _first_tunable(read_settings(backends, fp16=fp16, device=device))
    generator, outcomes = backend.generator, list[Tuned]()
    for partition in dry_run(
        model, backend.id, generator.why_unsupported, fallback=True, signature=signature
    ).partitions:
        for outcome in generator.tune(partition, candidates):
            outcomes.append(outcome)
            print(f"{duration(outcome.default_seconds):>10} ->{duration(outcome.seconds):>10}  {outcome.kernel}")
            for tile in outcome.rejected:
                print(f"{'':25}rejected, as its results differ: {tile}")
    before, after = sum(item.default_seconds for item in outcomes), sum(item.seconds for item in outcomes)
    where = f"{backend.id} [{backend.config.device.name}]"
    print(f"Tuned {len(outcomes)} kernels on {where}: {duration(before)} -> {duration(after)}")


def _first_tunable(settings: Settings) -> Backend:
    reasons = []
    for id in settings.backends or ("cuda", "opencl"):
        backend = load_backend(id, settings.options)
        if isinstance(backend, Backend) and backend.config.supports_tuning:
            return backend
        reasons.append(f"{id}: {backend if isinstance(backend, str) else 'it has no tiles to tune'}")
    raise BackendError(f"no backend can be tuned ({'; '.join(reasons)})")
