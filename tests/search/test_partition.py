import numpy as np
import pytest
from search.proposing import half, launches, programs, single, start, unit_rows, verified, weights


def layers(count):
    def function(x, *ws):
        for up, down in zip(ws[::2], ws[1::2], strict=True):
            x = x + np.tanh(unit_rows(x) @ up) @ down
        return x

    return function, half(8, 1024), *[half(1024, 4096), half(4096, 1024)] * count


def test_equal_layers_are_planned_once():
    few, many = start(*layers(4)), start(*layers(200))
    plans = few.best(), many.best()
    assert len(launches(plans[1])) == 400
    assert len({step.stage for step in plans[1].steps}) <= 6
    assert many.schedules <= 1.2 * few.schedules


def test_an_iteration_on_one_array_is_planned_once_and_not_recomputed_from_its_start():
    def balanced(rounds):
        def function(x):
            for step in range(rounds):
                x = x / x.sum(step % 2, keepdims=True)
            return x

        return function, single(256, 512)

    few, many = start(*balanced(70)), start(*balanced(700))
    plans = few.best(), many.best()
    assert many.schedules <= 1.2 * few.schedules
    assert plans[1].microseconds <= 11 * plans[0].microseconds
    assert len(launches(verified(balanced(20)[0], single(8, 8)))) == 1


@pytest.mark.parametrize("joins_the_list", [True, False])
def test_an_array_that_grows_by_joins_is_not_joined_again_from_its_first_piece(joins_the_list):
    def function(x, *ws):
        pieces = [x]
        for w in ws:
            pieces.append(np.tanh(x - x.mean(0)) @ w)
            x = np.concatenate(pieces if joins_the_list else [x, pieces[-1]], 1)
        return x

    ws = [single(16 * count, 16) for count in range(1, 17)]
    plan = start(function, single(4096, 16), *ws).best()
    assert max(len(step.stage.graph.inputs) for step in plan.steps) <= 10


def test_effort_is_bounded_where_every_longer_piece_wins():
    def function(x):
        for _ in range(9):
            x = weights(x) + weights(x.T * 3).T
        return x

    search = start(function, single(50, 70))
    assert search.best().microseconds < search.unfused().microseconds / 2
    assert search.schedules < 12_000  # every run of points would take 30,000


def test_effort_does_not_grow_with_the_extents():
    searches = [start(lambda q, k: weights(q @ k.T) @ k, half(n, 64), half(n, 64)) for n in (8192, 81920)]
    assert all(search.best() for search in searches)
    assert searches[1].schedules <= 1.2 * searches[0].schedules


def test_products_of_one_input_share_a_launch():
    plan = verified(
        lambda x, a, b: (unit_rows(x) @ a, unit_rows(x) @ b), half(8, 1024), half(1024, 2048), half(1024, 512)
    )
    assert (len(launches(plan)), len(programs(plan))) == (1, 2)


def test_computed_operands_do_not_hide_a_long_fusion():
    def function(q, k, v, turn):
        def turned(x):
            return x * turn + np.roll(x, 32, -1) * np.cos(turn)

        return weights(turned(q) @ turned(k).swapaxes(1, 2)) @ v

    plan = start(function, *[half(8, 1024, 64)] * 3, half(1024, 64)).best()
    assert max(np.prod(slot.buffer.shape) for slot in plan.slots) == 8 * 1024 * 64


@pytest.mark.parametrize(
    ("function", "examples"),
    [
        (lambda x, w: unit_rows(x) @ w, [half(16, 512), half(512, 512)]),
        (lambda x, a, b: np.tanh(x @ a) @ b, [half(64, 256), half(256, 1024), half(1024, 256)]),
        (lambda x: (x - x.mean(0)).max(1), [single(1000, 300)]),
        (lambda q, k: weights(q @ k.T) @ k, [half(16, 64), half(4096, 64)]),
    ],
)
def test_pruning_loses_nothing(function, examples):
    pruned, exhaustive = (start(function, *examples, prune=prune) for prune in (True, False))
    assert pruned.best().microseconds <= 1.02 * exhaustive.best().microseconds
    assert pruned.schedules <= exhaustive.schedules


def test_the_unfused_program_has_a_launch_for_each_reduction():
    search = start(lambda x, w: weights(x @ w), half(512, 64), half(64, 128))
    assert len(launches(search.unfused())) >= 3
    assert search.best().microseconds < search.unfused().microseconds
