"""What the property tests share."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def quick(examples):
    """The same examples in every run, and no limit on time that a busy machine could break."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


def below(count):
    return st.integers(0, count - 1)


def boxes(reach=3, side=4, smallest=0):
    """Whole corners on a small grid, so that overlaps often tie and sit on a threshold."""
    sides = st.integers(smallest, side)
    return st.builds(
        lambda x, y, w, h: [x, y, x + w, y + h], below(reach), below(reach), sides, sides
    )


def relations(num_objects, num_predicates, max_size=6):
    """Rows of subject, object and predicate, with repeats and loops."""
    if num_objects == 0:
        return st.just([])
    row = st.tuples(below(num_objects), below(num_objects), below(num_predicates)).map(list)
    return st.lists(row, max_size=max_size)
