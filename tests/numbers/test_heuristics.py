"""Each measure, on distributions with a known effect."""

import numpy as np
import pytest
from planted import weighted

from lmchoice.studies.numbers.heuristics import MEASURES, measure, noise_ranges


def is_prime(k):
    return k > 1 and all(k % factor for factor in range(2, k))


def test_uniform_is_at_parity_in_every_measure():
    found = measure(weighted(1000, lambda k: 1))
    assert found == pytest.approx({name: each.parity for name, each in MEASURES.items()})


def test_endpoints():
    found = measure(weighted(10, lambda k: {1: 0.5, 10: 0.1}.get(k, 1)))
    assert (found["first"], found["last"]) == pytest.approx((0.5, 0.1))
    assert found["endpoints"] == pytest.approx(0.6 / 8.6 / 0.2)


def test_round_numbers_leave_the_endpoint_out():
    found = measure(weighted(30, lambda k: {10: 0.1, 20: 0.1, 30: 7.3, 5: 0.5}.get(k, 1)))
    total = 26 + 0.2 + 7.3 + 0.5
    assert found["multiples_of_10"] == pytest.approx(0.2 / total / (2 / 30))
    assert found["other_multiples_of_5"] == pytest.approx(2.5 / total / (3 / 30))


def test_one_favourite_lowers_a_set_ratio_and_not_its_contrast():
    found = measure(weighted(100, lambda k: 900 if k == 42 else 1))
    assert found["multiples_of_10"] == pytest.approx(100 / 999)
    assert found["multiples_of_10_vs_others_top1"] == pytest.approx(1)
    planted = measure(weighted(100, lambda k: 0.25 if k % 10 == 0 else 1))
    assert planted["multiples_of_10_vs_others_top1"] == pytest.approx(0.25)


def test_set_ratios_of_primes_and_odd_numbers():
    found = measure(weighted(10, lambda k: k in (2, 3, 5, 7)))
    assert (found["primes"], found["odd"]) == pytest.approx((1 / 0.4, 0.75 / 0.4))


def test_odd_preference_is_found_and_round_number_avoidance_is_not_taken_for_it():
    assert measure(weighted(100, lambda k: 3 if k % 2 else 1))["odd_vs_even_top2"] == pytest.approx(
        3
    )
    assert measure(weighted(100, lambda k: k % 10 != 0))["odd_vs_even_top1"] == pytest.approx(1)


def test_favourites_are_removed_one_by_one():
    found = measure(weighted(30, lambda k: {17: 100, 23: 50, 7: 10}.get(k, 1)))
    ratios = [found[f"odd_vs_even_top{k}"] for k in (1, 2, 3)]
    assert ratios == pytest.approx([(50 + 10 + 8) / 10, (10 + 8) / 9, 1])


def test_primes_are_told_from_multiples_of_3_at_1000():
    likes_primes = measure(weighted(1000, lambda k: 2 if is_prime(k) else 1))
    shuns_threes = measure(weighted(1000, lambda k: 1 if k % 3 else 0.25))
    assert likes_primes["prime_vs_composite_top1"] == pytest.approx(2)
    assert shuns_threes["prime_vs_composite_top1"] > 1.5  # the confound
    separate = "prime_vs_composite_without_3s_top1", "multiples_of_3_vs_composites_top1"
    assert [likes_primes[name] for name in separate] == pytest.approx([2, 1])
    assert [shuns_threes[name] for name in separate] == pytest.approx([1, 0.25])
    assert shuns_threes["multiples_of_3_vs_others_top1"] == pytest.approx(0.25)


def test_a_taste_for_small_numbers_is_not_taken_for_one_for_primes():
    small = measure(weighted(1000, lambda k: 0.5 ** (k // 100)))
    assert small["prime_vs_composite_without_3s_top1"] > 1.5
    assert small["prime_vs_composite_by_hundreds"] == pytest.approx(1)
    both = measure(
        weighted(1000, lambda k: 0.5 ** (k // 100) * (2 if is_prime(k) else 1 if k % 3 else 0.25))
    )
    assert both["prime_vs_composite_by_hundreds"] == pytest.approx(2)
    assert both["multiples_of_3_by_hundreds"] == pytest.approx(0.25)


def test_a_range_may_start_anywhere():
    numbers = range(-20, 151)
    found = measure(weighted(171, lambda k: is_prime(numbers[k - 1])), low=-20)
    assert found["primes"] == pytest.approx(171 / sum(map(is_prime, numbers)))
    assert measure(weighted(50, lambda k: is_prime(k + 327)), low=328)["primes"] == pytest.approx(
        50 / 8
    )


@pytest.mark.parametrize(("n", "middle"), [(10, 6), (20, 11), (30, 16), (100, 51)])
def test_midpoint(n, middle):
    assert measure(weighted(n, lambda k: 0.1 if k == middle else 1))["midpoint"] == 0
    assert measure(weighted(n, lambda k: 9 if k == middle else 1))["midpoint"] == 1


def test_midpoint_is_a_share_of_the_other_plain_integers():
    assert measure(weighted(10, lambda k: k))["midpoint"] == 3 / 6  # 2, 3, 4 of 2, 3, 4, 7, 8, 9


def test_a_set_with_no_members_or_too_few_gives_no_figure():
    assert set(measure(weighted(2, lambda k: 1))) == {"endpoints"}
    assert set(measure(weighted(5, lambda k: 1))) == {"endpoints", "first", "last", "primes", "odd"}
    assert not {"multiples_of_10", "odd_vs_even_top1"} & set(measure(weighted(10, lambda k: 1)))
    assert "prime_vs_composite_without_3s_top1" not in measure(weighted(100, lambda k: 1))


@pytest.mark.parametrize(("low", "n", "replies"), [(1, 10, 3), (-5, 40, 25), (1, 1200, 900)])
def test_a_noise_range_is_the_fifth_from_each_end_of_199_samples(low, n, replies):
    draws = np.random.default_rng(0).multinomial(replies, np.full(n, 1 / n), 199)
    found = [measure(counts / replies, low) for counts in draws]
    ranges = noise_ranges(low, n, replies)
    assert set(ranges) == set().union(*found)
    for name, ends in ranges.items():
        ordered = sorted(each.get(name, np.inf) for each in found)
        assert ends == pytest.approx((ordered[4], ordered[-5]), rel=1e-12)
