"""`onert-py devices`"""

import onert_py
from onert_py.cli import options
from onert_py.cli.report import print_json


def devices(json: options.Json = False) -> None:
    """Show each backend's devices, or why it is unavailable and what to install."""
    statuses = onert_py.devices()
    if json:
        return print_json(
            [
                {
                    "backend": status.backend,
                    "available": status.available,
                    "devices": [{"name": device.name, "is_gpu": device.is_gpu} for device in status.devices],
                    "why_unavailable": status.why_unavailable,
                }
                for status in statuses
            ]
        )
    for status in statuses:
        lines = [f"{k}: {device.name} [{'GPU' if device.is_gpu else 'CPU'}]" for k, device in enumerate(status.devices)]
        for line in lines or [f"unavailable: {status.why_unavailable}"]:
            print(f"{status.backend:<8}{line}")
