import itertools
import threading

import pytest

from jaxcap.features.prefetch import prefetched


def test_items_keep_their_order():
    generators = ((i for i in range(count)) for count in range(20))
    results = [list(items) for items in prefetched(generators, threads=3, depth=2)]
    assert results == [list(range(count)) for count in range(20)]


def test_an_exception_arrives_after_the_items_before_it():
    def failing():
        yield 1
        raise KeyError

    channels = prefetched([failing()], threads=1, depth=2)
    items = next(channels)
    assert next(items) == 1
    with pytest.raises(KeyError):
        next(items)


def test_endless_generators_stay_bounded_and_stop_on_close():
    made = []

    def endless():
        for number in itertools.count():
            made.append(number)
            yield number

    before = threading.active_count()
    channels = prefetched((endless() for _ in itertools.count()), threads=2, depth=3)
    assert list(itertools.islice(next(channels), 100)) == list(range(100))
    channels.close()
    assert max(made) <= 104
    assert threading.active_count() <= before
