"""Comparing a provider's count of a request's tokens with our estimate."""

from typing import NamedTuple

# A count tells us nothing if the template outweighs the messages, or it is absurd.
_LEAST_ESTIMATE = 150
_LEAST_SCALE, _MOST_SCALE = 0.6, 4.0
_MOST_UNSURE_SHARE = 0.1
_STALLED_GROWTH = 0.4
_NEARLY_ALL = 0.9
_PLATEAU_GROWTH = 0.15
_LEAST_TELLING_GROWTH = 500
_SMALLEST_CONTEXT = 400


class Calibration(NamedTuple):
    """An estimate whose count could be trusted, that count, and the conversation's floor then."""

    estimate: int = 0
    counted: int = 0
    floor: int = 0

    @property
    def scale(self) -> float:
        return round(self.counted / self.estimate, 3) if self.estimate else 1.0

    def after(self, estimate: int, unsure: int, counted: int, floor: int) -> "Calibration":
        if estimate < _LEAST_ESTIMATE or unsure > _MOST_UNSURE_SHARE * estimate:
            return self
        scale, growth = counted / estimate, estimate - self.estimate
        # A server that drops what does not fit reports the same count for ever larger requests.
        has_stalled = growth > 0 and counted - self.counted < _STALLED_GROWTH * growth
        if (has_stalled and scale < _NEARLY_ALL) or not _LEAST_SCALE <= scale <= _MOST_SCALE:
            return self
        return Calibration(estimate, counted, floor)

    def is_far_below(self, estimate: int, counted: int, floor: int) -> bool:
        """Whether the count is too low for the model to have read all of such a request: it is a
        fraction of the estimate, or the same history has grown and the count has not."""
        growth = estimate - self.estimate if self.estimate and floor == self.floor else 0
        has_grown = growth >= max(_LEAST_TELLING_GROWTH, _PLATEAU_GROWTH * self.estimate)
        is_flat = has_grown and counted - self.counted < _PLATEAU_GROWTH * growth
        return _SMALLEST_CONTEXT <= counted < (_NEARLY_ALL if is_flat else _LEAST_SCALE) * estimate
