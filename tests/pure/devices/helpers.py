from reconciler.controllers.devices.writes import ClaimWrite
from tests.support.devices import claim_template, device_class, from_templates, gpus, resource_slice
from tests.support.world import Fate

BY_CLASS = "deviceclass.resource.kubernetes.io/gpu"
ONE = {"resourceClaims": from_templates("one")}


def equip(world, nodes, each, *, cpu=8, labels=None, **device_fields):
    """Nodes with so many GPUs each. The first call adds the class, and the template `one`."""
    if not world.store.objects["DeviceClass"]:
        world.add(device_class(), claim_template("one"))
    names = world.add_nodes(nodes, cpu=cpu, labels=labels)
    world.add(*(resource_slice(name, gpus(each, **device_fields)) for name in names))
    return names


def spoil(world, step, fate, *, skip=0, times=1):
    """Have some writes of one step meet a fate."""
    fates = [Fate()] * skip + [fate] * times
    world.fate = lambda write: fates.pop(0) if fates and is_step(write, step) else Fate()


def is_step(write, step):
    return isinstance(write, ClaimWrite) and write.step == step
