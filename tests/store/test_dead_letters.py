from streamdiv.store import dead_letters
from tests.sinks.helpers import make_alert


def check_dead_letter_queries(store):
    with store.database.begin_write() as transaction:
        dead_letters.save_dead_letter(transaction, "chat", make_alert("a"), "400", 0, max_count=2)
        for name in "abc":
            dead_letters.save_dead_letter(transaction, "pager", make_alert(name), "400", 0, max_count=2)
        assert dead_letters.count_by_sink(transaction) == {"chat": 1, "pager": 2}
        assert dead_letters.request_resend(transaction, "pager", None) == 2
        dead_letters.save_dead_letter(transaction, "pager", make_alert("b"), "413", 1, max_count=2)
        letters = dead_letters.list_dead_letters(transaction, "pager", None)
        assert [(each.alert.id, each.reason, each.resending) for each in letters] == [
            ("b", "413", False),
            ("c", "400", True),
        ]
        assert dead_letters.delete_dead_letters(transaction, "pager", "b", 0) == 1
        assert dead_letters.delete_dead_letters(transaction, None, None) == 2


def test_dead_letters_are_bounded_for_each_sink_and_keep_their_order(store):
    check_dead_letter_queries(store)
