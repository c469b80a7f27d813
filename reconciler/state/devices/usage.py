"""What some allocations take of the devices, of their capacity and of their pools' counters."""

from collections.abc import Mapping

from reconciler.model.devices.claims import DeviceAllocation
from reconciler.model.devices.inventory import Amounts, Device, split_id
from reconciler.model.resources import accumulate
from reconciler.state.devices.inventory import DeviceInventory, Pool


class DeviceUsage:
    """How much of each device is allocated. It goes by id, so needs no slice to be seen."""

    def __init__(self, inventory: DeviceInventory) -> None:
        self._inventory = inventory
        self._whole: dict[str, int] = {}  # how many have all of a device
        self._sharers: dict[str, int] = {}
        self._shared: dict[str, dict[str, int]] = {}  # by device and capacity

    def count(self, allocation: DeviceAllocation, sign: int) -> None:
        for result in allocation.results:
            if result.admin:
                continue
            accumulate(
                self._whole if result.share is None else self._sharers, {result.device: sign}
            )
            if result.share:
                accumulate(self._shared.setdefault(result.device, {}), dict(result.share), sign)
                if not self._shared[result.device]:
                    del self._shared[result.device]

    def has_capacity(self, device: Device, share: Amounts | None) -> bool:
        if device.id in self._whole:
            return False
        if share is None:
            return device.id not in self._sharers
        return all(amount <= self.share_left(device, name) for name, amount in share)

    def is_used(self, device: Device) -> bool:
        return device.id in self._whole or device.id in self._sharers

    def consumed(self, device: Device) -> Mapping[str, int]:
        return self._shared.get(device.id, {})

    def share_left(self, device: Device, capacity: str) -> int:
        return device.capacity[capacity].value - self.consumed(device).get(capacity, 0)

    def counters_left(self, device: Device) -> Mapping[str, int]:
        pool = self._inventory.pools[device.driver, device.pool]
        left = dict(pool.counters)
        for each in filter(self.is_used, pool.drawing):
            accumulate(left, dict(each.counters), -1)
        return left

    def overbooked(self, allocation: DeviceAllocation) -> str | None:
        """Return a device of a counted allocation that is given out beyond its capacity."""
        for result in allocation.results:
            if not result.admin and self._is_overbooked(result.device, bool(result.share)):
                return result.device
        return None

    def would_overbook(self, allocation: DeviceAllocation) -> bool:
        self.count(allocation, 1)
        found = self.overbooked(allocation)
        self.count(allocation, -1)
        return found is not None

    def _is_overbooked(self, device_id: str, is_share: bool) -> bool:
        if self._whole.get(device_id, 0) + (device_id in self._sharers) > 1:
            return True
        pool = pool_of(self._inventory, device_id)
        if pool is None or not (is_share or pool.drawing):
            return False
        devices = (device for shelf in pool.shelves.values() for device in shelf.devices)
        if (device := next((each for each in devices if each.id == device_id), None)) is None:
            return False
        left = self.counters_left(device) if device.counters and not pool.fault else {}
        return any(left.get(name, 0) < 0 for name, _ in device.counters) or any(
            self.share_left(device, name) < 0 for name in device.capacity
        )


def pool_of(inventory: DeviceInventory, device_id: str) -> Pool | None:
    return inventory.pools.get(split_id(device_id)[:2])
