import random

import pytest

from reconciler.state.ranking import Ranking


@pytest.mark.parametrize("seed", range(5))
def test_the_first_has_the_least_rank_and_of_equals_was_ranked_first(seed):
    chance, ranking, ranks = random.Random(seed), Ranking(), {}
    for turn in range(3000):
        item = chance.choice([ranking.first or "a", *"abcdefghijkl"])
        if chance.random() < 0.7:
            ranks[item] = chance.randrange(5), turn
            ranking.put(item, ranks[item][:1])
        else:
            assert ranking.discard(item) == (ranks.pop(item, None) is not None)

        assert ranking.first == min(ranks, key=ranks.get, default=None)
