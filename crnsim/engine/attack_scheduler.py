"""Scheduling of attack processes on a shared clock."""

import math

from crnsim.attacks.group import AttackGroup
from crnsim.attacks.process import Clock


class AttackScheduler:
    """Attack groups that share a clock, and are therefore given the same blocks of rounds.

    The groups are resumed in list order, because SimPy's order at equal times depends on earlier events.
    """

    def __init__(self) -> None:
        self.clock = Clock(next_event=0)
        self.groups: list[AttackGroup] = []

    def resume_processes(self) -> None:
        """Resume the processes whose timeout has expired, so that they can request their next block."""
        self.clock.is_within_block = False
        if self.clock.next_event <= self.clock.round:
            self.clock.next_event = math.inf
            for group in self.groups:
                for process in group.processes:
                    process.process_due_events()

    def get_block_stop(self) -> float:
        """Return the round before which the next block must end, or infinity if no process sets a limit."""
        limits = (process.until for group in self.groups for process in group.processes)
        return min([self.clock.next_event, *(limit for limit in limits if limit and limit > self.clock.round)])

    def transmit_rounds(self, rows: slice) -> None:
        """Advance the clock past `rows` of the current step, and run their transmit phase."""
        clock = self.clock
        clock.round += rows.stop - rows.start
        clock.blocks += 1
        clock.is_within_block = True
        for group in self.groups:
            group.transmit(rows)

    def report_rounds(self, rows: slice) -> None:
        """Run the report phase for `rows` of the current step."""
        for group in self.groups:
            group.report(rows)
