"""The memory of a program in which pools, heap buffers and DMA mappings come, go and overlap."""

import contextlib
import dataclasses
import itertools

from support.ethdev.constants import DATA_ROOM, HEADROOM

PAGE, HUGEPAGE = 4096, 2 << 20
MBUFS = 2048  # Enough for the Rx rings of both ports, and a burst.


@dataclasses.dataclass(eq=False)
class Area:
    """From rte_malloc, or of the program's own pages."""

    start: int
    size: int
    in_heap: bool
    pool: str = ""  # The pool that it was given to.
    # The buffers that a Tx queue may still hold, each with the mappings that let it be sent.
    lent: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False)
class Pool:
    name: str
    area: Area | None
    is_pinned: bool
    is_lent: bool = False


@dataclasses.dataclass(eq=False)
class Mapping:
    area: Area
    start: int
    size: int


class Memory:
    """No change frees a buffer that is in flight, so none may cost a packet."""

    def __init__(self, rig, chance, devices, shells):
        self.rig = rig
        self.chance = chance
        self.devices = devices
        self.shells = shells  # The primary's, and any secondary's.
        self.areas, self.mappings, self.pools = [], [], [Pool("main", None, False)]
        self.rx_pools = {}  # By port.
        self._names = (f"pool{number}" for number in itertools.count())

    def change(self):
        step = self.chance.choice([self.allocate, self.allocate, self.free, self.free,
                                   self.make_pool, self.free_pool, self.map, self.map, self.unmap])
        print(" ", step.__name__)
        step()

    def pick(self, things):
        things = list(things)
        return self.chance.choice(things) if things else None

    def new_area(self, size, in_heap):
        start = (self.pick(self.shells).allocate(size, -1) if in_heap
                 else self.rig.shell.map_pages(0, size, True))
        if not in_heap:
            self.rig.shell.register_pages(start, size)
        self.areas.append(Area(start, size, in_heap))
        return self.areas[-1]

    def allocate(self):
        if sum(not area.pool for area in self.areas) < 8:
            self.new_area(self.chance.choice([2 * PAGE, 64 * PAGE, 3 << 20, 5 << 20]),
                          self.chance.random() < 0.75)

    def free(self):
        if area := self.pick(each for each in self.areas if not each.pool and not each.lent):
            self.free_area(area)

    def free_area(self, area):
        for mapping in [each for each in self.mappings if each.area is area]:
            self.set_mapped(mapping, False)
        self.areas.remove(area)
        if area.in_heap:
            self.pick(self.shells).rte_free(area.start)
        else:
            self.rig.shell.rte_extmem_unregister(area.start, area.size)
            self.rig.shell.munmap(area.start, area.size)

    def make_pool(self):
        if len(self.pools) == 5:
            return
        name, kind = next(self._names), self.chance.choice(["plain", "chunks", "chunks", "pinned"])
        area, options = None, {"shell": self.pick(self.shells)}
        if kind != "plain":
            area = self.new_area(MBUFS * 2560, self.chance.random() < 0.4)
            area.pool = name
            size = area.size // self.chance.choice([1, 8])
            chunks = [(start, size) for start in range(area.start, area.start + area.size, size)]
            for chunk in chunks * (self.chance.random() < 0.6):
                self.set_mapped(Mapping(area, *chunk), True)
            options = ({"chunks": chunks} if kind == "chunks"
                       else {"pinned": (area.start, area.size)})
        self.rig.pool(name, size=MBUFS, cache=0, **options)
        self.pools.append(Pool(name, area, kind == "pinned"))

    def free_pool(self):
        if pool := self.pick(each for each in self.pools[1:]
                             if not each.is_lent and each not in self.rx_pools.values()):
            self.pools.remove(pool)
            self.rig.free_pool(pool.name)
            if pool.area:
                pool.area.pool = ""

    def set_mapped(self, mapping, mapped):
        for device in self.devices:
            self.rig.shell.dma_map(device, mapping.start, mapping.size, mapped)
        (self.mappings.append if mapped else self.mappings.remove)(mapping)

    def map(self):
        if area := self.pick(self.areas):
            first, last = sorted(self.chance.choices(range(0, area.size, PAGE), k=2))
            self.set_mapped(Mapping(area, area.start + first, last + PAGE - first), True)

    def unmap(self):
        """Only the program's own pages need a mapping, and a pinned pool's until it is known."""
        def is_needed(mapping):
            area = mapping.area
            return not area.in_heap and (
                any(set(covers) & set(self.mappings) == {mapping} for covers in area.lent.values())
                or any(pool.area is area and pool.is_pinned and pool.is_lent
                       for pool in self.pools))

        if mapping := self.pick(each for each in self.mappings if not is_needed(each)):
            self.set_mapped(mapping, False)

    def rx_pool(self, port):
        """Ports often share one."""
        self.rx_pools[port] = self.pick([*self.pools, self.pools[-1], *self.rx_pools.values()])
        return self.rx_pools[port].name

    def place(self, data, in_secondary=False):
        """A segment in any memory that the process can send from."""
        def is_reachable(area):
            return not in_secondary or area is None or area.in_heap

        if self.chance.random() < 0.5:
            area = self.pick(each for each in self.areas if not each.pool and is_reachable(each))
            if area and data and (address := self.lend(area, len(data))):
                return {"data": data, "external": address}
        pool = self.pick(each for each in self.pools if is_reachable(each.area))
        pool.is_lent = True
        segment = {"data": data, "pool": pool.name,
                   "headroom": self.chance.randint(0, HEADROOM + DATA_ROOM - len(data))}
        if self.chance.random() < 0.2 and not pool.is_pinned:
            segment["clone_into"] = "main"
        return segment

    def lend(self, area, length):
        """Prefers the area's ends, and the borders between its hugepages."""
        end = area.start + area.size
        border = self.chance.randrange(area.start, end) // HUGEPAGE * HUGEPAGE
        start = self.chance.choice([area.start, end - length, border - length // 2,
                                    self.chance.randrange(area.start, end)])
        covers = [each for each in self.mappings
                  if each.start <= start and start + length <= each.start + each.size]
        if (start < area.start or start + length > end or not (area.in_heap or covers)
                or any(start < other + size and other < start + length
                       for other, size in area.lent)):
            return None
        area.lent[start, length] = covers
        return start

    def all_is_back(self):
        for area in self.areas:
            area.lent.clear()
        for pool in self.pools:
            pool.is_lent = False

    @contextlib.contextmanager
    def watching(self, packets):
        """A burst pays only for memory that it sends from, and nothing for ordinary pools."""
        segments = [segment for each in packets for segment in each["segments"]]
        pinned = [pool.name for pool in self.pools if pool.is_pinned]
        uses_pinned = any(segment["pool"] in pinned for segment in segments)
        hidden = [] if uses_pinned else pinned
        commands = self.rig.report()["commands"]
        for name in hidden:
            self.rig.shell.hide_mbufs(name, True)
        yield
        for name in hidden:
            self.rig.shell.hide_mbufs(name, False)
        if not uses_pinned and not any("external" in segment for segment in segments):
            assert self.rig.report()["commands"] == commands, "a burst registered a pool"
