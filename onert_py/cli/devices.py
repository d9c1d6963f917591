"""`onert-py devices`"""

import onert_py


def devices() -> None:
    """Show each backend's devices, or why it is unavailable and what to install."""
    for status in onert_py.devices():
        lines = [f"{k}: {device.name} [{'GPU' if device.is_gpu else 'CPU'}]" for k, device in enumerate(status.devices)]
        for line in lines or [f"unavailable: {status.why_unavailable}"]:
            print(f"{status.backend:<8}{line}")
