"""A subclass keeps its parent's capabilities unless it overrides the code that they describe."""

from crnsim.access.q_learning import QLearning
from crnsim.attacks.jamming import Jamming


def test_attack_subclass_is_batched_unless_it_overrides_run():
    class Informed(Jamming):
        def knowledge(self):
            return ("truth",)

    class Delayed(Jamming):
        def run(self, ctx):
            yield ctx.wait(1)

    assert Informed.takes_stacks
    assert not Delayed.takes_stacks


def test_policy_subclass_is_batched_unless_it_overrides_choose():
    class Small(QLearning):
        def estimate_state_bytes(self, band_count):
            return 1

    class Constant(QLearning):
        def choose(self):
            return 0

    assert Small.takes_stacks
    assert not Constant.takes_stacks
