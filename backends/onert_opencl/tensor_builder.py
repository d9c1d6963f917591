"""A partition's memory on an OpenCL device, and the copies to and from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from kernels_cl.plan import Place, Plan
from onert_opencl.devices import shares_host_memory
from onert_opencl.driver import driver_context, driver_errors
from onert_opencl.programs import Kernels
from onert_py.backend.contract import Context, TensorBuilder
from onert_py.errors import BackendError

_FLAGS, _MAP = cl.mem_flags, cl.map_flags


class OpenClTensorBuilder(TensorBuilder["OpenClContext"]):
    def __init__(self, plan: Plan, kernels: Kernels, device: cl.Device) -> None:
        self.plan, self.kernels, self.arena_bytes = plan.without_data(), kernels, plan.sizes["arena"]
        self.device, self.driver_context = device, driver_context(device)
        for space in ("inputs", "outputs", "arena"):
            if plan.sizes[space] > device.max_mem_alloc_size:
                raise BackendError(
                    f"the {space} of this model would take {plan.sizes[space]} bytes, and the largest buffer on "
                    f"{device.name.strip()} is {device.max_mem_alloc_size}: use a smaller batch or another backend"
                )
        queue = cl.CommandQueue(self.driver_context, device)
        # A buffer each, since devices limit one buffer to a part of their memory.
        self.constants = {
            place: cl.Buffer(self.driver_context, _FLAGS.READ_ONLY, place.nbytes) for place in plan.constants
        }
        for place, data in plan.constants.items():
            cl.enqueue_copy(queue, self.constants[place], _padded(data, place.nbytes))

    def new_context(self) -> OpenClContext:
        with driver_errors:
            return OpenClContext(self)


def _padded(data: np.ndarray, nbytes: int) -> np.ndarray:
    raw = data.reshape(-1).view(np.uint8)
    return raw if raw.size == nbytes else np.pad(raw, (0, nbytes - raw.size))


class OpenClContext(Context):
    """Inputs and outputs pass through host memory that the driver allocates.

    Where the device shares the host's memory, the kernels work in it and nothing else is copied. Elsewhere it
    stays mapped, as a page-locked staging area.
    """

    def __init__(self, tensors: OpenClTensorBuilder) -> None:
        self._buffers: dict[Place, cl.Buffer] = dict(tensors.constants)
        self.launches: list[tuple[Any, ...]] = []  # what enqueue_nd_range_kernel takes
        plan, context = tensors.plan, tensors.driver_context
        self._plan, self.queue = plan, cl.CommandQueue(context, tensors.device)
        self._unified = shares_host_memory(tensors.device)
        self._pending: list[cl.Event] = []  # dropping the event of a copy would wait for it
        self._mapped_ahead: tuple[Any, cl.Event] | None = None  # the inputs, for the next run

        def buffer(nbytes: int, flags: int = 0) -> cl.Buffer:
            return cl.Buffer(context, _FLAGS.READ_WRITE | flags, max(nbytes, 16))

        self._host = {space: buffer(plan.sizes[space], _FLAGS.ALLOC_HOST_PTR) for space in ("inputs", "outputs")}
        self._blocks = dict(self._host) if self._unified else {space: buffer(plan.sizes[space]) for space in self._host}
        self._staged = (
            {} if self._unified else {space: self._map(space, _MAP.READ | _MAP.WRITE) for space in self._host}
        )
        if self._unified:
            self._blocks["arena"] = buffer(plan.sizes["arena"])
        else:
            # With an arena in sub-buffers, NVIDIA's driver takes three times as long over a launch, and can crash as
            # they are freed. Tensors that start at one offset are never live together, so they share a whole buffer.
            places = {place for launch in plan.launches for place in launch.arguments if place.space == "arena"}
            largest = {place.offset: place.nbytes for place in sorted(places)}
            shared = {offset: buffer(nbytes) for offset, nbytes in largest.items()}
            self._buffers |= {place: shared[place.offset] for place in places}
        for launch in plan.launches:
            kernel = tensors.kernels.bound(launch, [self._buffer(place) for place in launch.arguments])
            self.launches.append((self.queue, kernel, (launch.blocks * launch.threads,), (launch.threads,)))
        self._clear_status()

    def __del__(self) -> None:
        """Sub-buffers go before the buffers that they are part of."""
        self.launches.clear()
        self._buffers.clear()

    def _buffer(self, place: Place) -> cl.Buffer:
        if place not in self._buffers:
            self._buffers[place] = self._blocks[place.space].get_sub_region(place.offset, place.nbytes)
        return self._buffers[place]

    def _map(self, space: str, flags: int) -> np.ndarray:
        return cl.enqueue_map_buffer(self.queue, self._host[space], flags, 0, (self._host[space].size,), np.uint8)[0]

    def _clear_status(self) -> None:
        cl.enqueue_copy(self.queue, self._blocks["outputs"], np.zeros(1, np.int32))

    def map_inputs_ahead(self) -> None:
        """After a run's last kernel, this saves the next run a wait for the driver. The inputs are lost."""
        if self._unified and not self._mapped_ahead:
            inputs, flags = self._host["inputs"], _MAP.WRITE_INVALIDATE_REGION
            with driver_errors:
                self._mapped_ahead = cl.enqueue_map_buffer(
                    self.queue, inputs, flags, 0, (inputs.size,), np.uint8, is_blocking=False
                )

    def _input_block(self) -> Any:
        self.map_inputs_ahead()
        if not self._mapped_ahead:
            return self._staged["inputs"]
        (block, event), self._mapped_ahead = self._mapped_ahead, None
        event.wait()
        return block

    def copy_in(self, inputs: Sequence[Any]) -> None:
        with driver_errors:
            block = self._input_block()
            for array, port in zip(inputs, self._plan.inputs):
                np.copyto(port.view(block), array)
            if self._unified:
                block.base.release(self.queue)
            else:
                self._pending.append(cl.enqueue_copy(self.queue, self._blocks["inputs"], block, is_blocking=False))

    def copy_out(self) -> list[Any]:
        with driver_errors:
            block: Any = self._map("outputs", _MAP.READ) if self._unified else self._staged["outputs"]
            if not self._unified:
                cl.enqueue_copy(self.queue, block, self._blocks["outputs"])
                self._pending.clear()
            code = self._plan.status.view(block)[0]
            outputs = [port.view(block).copy() for port in self._plan.outputs]
            if self._unified:
                block.base.release(self.queue)
            if code:
                self._clear_status()
                self._plan.raise_fault(code)
            return outputs

    def synchronize(self) -> None:
        with driver_errors:
            self.queue.finish()
