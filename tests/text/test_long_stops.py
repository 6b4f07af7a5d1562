"""Text that is held back for a long stop string is not searched again for each piece."""

from skainet.text.replies import stops


def test_a_piece_costs_one_search_however_much_is_held(monkeypatch):
    searches, search = [], stops.bisect_right
    monkeypatch.setattr(stops, "bisect_right", lambda *a: searches.append(1) or search(*a))
    matcher = stops.StopMatcher(["=" * 500 + "!", "=!"])
    assert not any(matcher.push("=====") for _ in range(100))
    assert len(searches) == 100
    assert (matcher.push("=!"), matcher.matched) == ("=", "=" * 500 + "!")
