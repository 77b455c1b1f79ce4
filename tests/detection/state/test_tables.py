import numpy as np

from streamdiv.detection.state.tables import Entity, State, define_table

COUNTS = define_table(Entity.SERIES, "counts", count=np.int32(-1), recent=np.full(2, 0.5, np.float32))
FLAGS = define_table(Entity.SERIES, "flags", is_set=np.True_)


def test_growth_keeps_rows_and_adds_blank_ones_to_every_table():
    state = State([COUNTS, FLAGS])
    rows = state.series.allocate_rows(3)
    state[COUNTS]["count"][rows], version = [7, 8, 9], state.version
    assert state.series.allocate_rows(50).tolist() == list(range(3, 53))
    assert state[COUNTS]["count"][:53].tolist() == [7, 8, 9] + [-1] * 50
    assert (state[COUNTS]["recent"] == 0.5).all()
    assert len(state[FLAGS]) == len(state[COUNTS]) == len(state.series)
    assert state.version != version


def test_freed_rows_are_reset_and_reused_lowest_first():
    state = State([COUNTS])
    state.series.allocate_rows(4)
    state[COUNTS]["count"] = 5
    state.series.free_rows(np.array([2, 1]))
    assert state.series.used_rows.tolist() == [0, 3]
    assert [state.series.allocate_row() for _ in range(3)] == [1, 2, 4]
    assert state[COUNTS]["count"][:5].tolist() == [5, -1, -1, 5, -1]


def test_reset_rows_affects_only_given_tables():
    state = State([COUNTS, FLAGS])
    state[COUNTS]["count"], state[FLAGS]["is_set"] = 5, False
    state.reset_rows(1, COUNTS)
    assert state[COUNTS]["count"][:3].tolist() == [5, -1, 5]
    assert not state[FLAGS]["is_set"].any()
