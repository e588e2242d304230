from preheat.upkeep.backoff import Backoff


def test_the_first_heal_is_at_once_and_later_ones_wait_longer_up_to_an_hour():
    backoff, waits = Backoff(), []
    for _ in range(9):
        waits.append(backoff.seconds_left(1000))
        backoff = backoff.attempted(1000)
    assert waits == [0, 60, 120, 240, 480, 960, 1920, 3600, 3600]


def test_the_wait_runs_out():
    assert [Backoff().attempted(1000).seconds_left(now) for now in (1045, 1060)] == [15, 0]


def test_a_clock_that_was_ahead_cannot_suspend_healing():
    assert Backoff().attempted(10**9).seconds_left(1000) == 60


def test_a_new_release_starts_with_a_clean_record():
    backoff = Backoff(release="old").attempted(1000)
    assert (backoff.about("old").attempts, backoff.about("new").attempts) == (1, 0)


def test_a_short_spell_of_health_does_not_end_a_crash_loop():
    backoff = Backoff().attempted(1000)
    assert (backoff.is_forgiven(1300), backoff.is_forgiven(3000)) == (False, True)
