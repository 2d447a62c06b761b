"""How the tests are shared out among CI's runs, and among workers."""

import threading
from types import SimpleNamespace

from support.shards import SHARED_SHARDS, shard
from support.turns import turn


def item(name, *marks):
    return SimpleNamespace(nodeid=name, get_closest_marker=marks.__contains__)


def test_each_test_is_in_one_shard_and_stays_there():
    plain, long = [item(f"test[{n}]") for n in range(500)], [item("b", "long"), item("a", "long")]
    items, commits = [*long, item("c", "by_hand"), *plain], range(SHARED_SHARDS + 2)
    shards = [shard(items, f"{commit:x}") for commit in commits]
    assert sorted(id(test) for each in shards for test in each) == sorted(map(id, plain + long))
    assert shards[-2:] == [[long[1]], [long[0]]]
    assert max(map(len, shards)) < 20
    assert shard(plain[::-1], "7") == shards[7][::-1]


def test_a_test_that_runs_alone_waits_for_the_others(tmp_path):
    entered = threading.Event()

    def measure():
        with turn(tmp_path, alone=True):
            entered.set()

    with turn(tmp_path, alone=False), turn(tmp_path, alone=False):
        threading.Thread(target=measure).start()
        assert not entered.wait(0.2)
    assert entered.wait(60)
