"""Converts a PyTorch module to Circle, and runs it on the GPU if there is one.

pip install torch tico && python examples/torch_to_circle.py network.circle
"""

import sys

import tico
import torch
from torch import nn

import onert_py

[path] = sys.argv[1:]
layers = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten()
network, images = nn.Sequential(*layers, nn.Linear(1024, 10)).eval(), torch.randn(8, 3, 32, 32)
tico.convert(network, (images,)).save(path)

# Left to itself, the runtime would keep so small a model on the CPU.
gpus = [status.backend for status in onert_py.devices() if any(device.is_gpu for device in status.devices)]
with onert_py.Session(path, backends=gpus or None) as session:
    [scores] = session.run(images)  # a tensor on the CPU or on the GPU, as it is
    print("Ran on", ", ".join(f"{backend} [{device.name}]" for backend, device in session.devices.items()))

torch.testing.assert_close(torch.from_numpy(scores), network(images), atol=1e-4, rtol=1e-4)
print("The scores are PyTorch's.")
