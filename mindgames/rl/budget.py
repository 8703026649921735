"""What a run has spent on paid seats and judges, and the cap that stops it."""

import math
import threading
from collections import Counter
from pathlib import Path

from filelock import FileLock

from mindgames.core.episode import FORMAT_VERSION, check_version
from mindgames.core.errors import InputError
from mindgames.core.files import sync
from mindgames.policies.openai_errors import OutOfCredit
from mindgames.runtime.log import Log

BILLS_FILE = "bills.jsonl"
_UNPRICED_IN_A_ROW = 10  # replies with no cost that stop a capped run; OpenRouter leaves one out now and then


class SeatLost(OutOfCredit):
    """A seat or a judge cannot go on. Its episode has no reward, and the run stops where it can resume."""


class Budget:
    """Every process of a run adds to the bills in `folder`, and reads what the others add.

    A budget that is `part_of` another is under that one's cap and price, as the folders of a tournament are.
    """

    def __init__(
        self,
        folder: Path | None = None,
        cap: float | None = None,
        price: tuple[float, float] | None = None,
        *,
        require_cost: bool = True,
        part_of: "Budget | None" = None,
    ) -> None:
        self.price: tuple[float, float] | None = part_of.price if part_of else price
        self.stopped: str | None = None  # why no further request is sent
        self.unpriced: Counter[str] = Counter()  # by seat, its latest replies in a row that told no cost
        self._cap, self._require_cost, self._part_of = cap, require_cost, part_of
        self._bills = Log(folder / BILLS_FILE) if folder else None
        self._spent: float | None = None
        self._lock = threading.RLock()  # judges pay from their games' threads

    def spent(self) -> float | None:
        """The spend so far, or None until some cost is known."""
        self._read_bills()
        return self._spent

    def check(self) -> None:
        """Raise `SeatLost` if no more may be spent."""
        if self._bills and not (folder := self._bills.path.parent).is_dir():
            self.stop(f"the run's bills are kept in {folder}, which the machine that plays does not see")
        if self._cap is not None and (self.spent() or 0.0) >= self._cap:
            self.stop(f"the spend has reached the cap of {self._cap:g}; raise --max-cost")
        if self.stopped:
            raise SeatLost(self.stopped)
        if self._part_of:
            self._part_of.check()

    def stop(self, reason: str) -> SeatLost:
        """Send nothing more. The replies on their way are still counted, and the first reason stands."""
        self.stopped = self.stopped or reason
        return SeatLost(self.stopped)

    def count(self, cost: float | None) -> None:
        """Add a cost that is stored elsewhere, as with a reply or a failure."""
        if cost is None:
            return
        with self._lock:
            self._spent = round((self._spent or 0.0) + cost, 12)  # or ten tenths fall short of a cap of 1
        if self._part_of:
            self._part_of.count(cost)

    def bill(self, seat: str, cost: float | None) -> None:
        """Add and store a cost. A negative one takes back what another record has come to hold."""
        if cost and self._bills:
            with FileLock(self._bills.path.with_name(".bills.lock")):  # over NFS, two nodes' appends may overwrite
                self._bills.append({"version": FORMAT_VERSION, "seat": seat, "cost": cost})
            self._read_bills()
            sync(self._bills.path)

    def watch(self, seat: str, cost: float | None, may_be_free: bool = False) -> None:
        """Stop once a seat keeps reporting no cost. One that `may_be_free` is excused, unless `require_cost`."""
        is_unknown = cost is None and (self._require_cost or not may_be_free)
        self.unpriced[seat] = self.unpriced[seat] + 1 if is_unknown else 0
        if self._cap is not None and self.unpriced[seat] >= _UNPRICED_IN_A_ROW:
            self.stop_unpriced(seat)
        if self._part_of:
            self._part_of.watch(seat, cost, may_be_free)

    def stop_unpriced(self, seat: str) -> SeatLost:
        advice = "give --price IN OUT, or in training give api.price as [IN, OUT], with zeros if it is free"
        return self.stop(f"{seat} reports no cost, so the cap on spend cannot hold; {advice}")

    def recall(self) -> None:
        """Count the stored bills, less a line that a kill has torn. Call it while nothing plays."""
        if self._bills:
            self._bills.mend()
            self._read_bills()

    def _read_bills(self) -> None:
        if not self._bills:
            return
        with self._lock:
            for bill in self._bills.records():
                check_version({"version": 1} | bill, self._bills.where)  # a training folder's may name none
                if not isinstance(cost := bill.get("cost"), int | float) or not math.isfinite(cost):
                    raise InputError(f"{self._bills.where}: expected a number under `cost`")
                self.count(cost)
