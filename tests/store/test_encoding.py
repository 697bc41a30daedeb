"""A record reads back exactly as it was written."""

from hypothesis import example, given
from hypothesis import strategies as st

from fleetgate.store.records import decode, encode


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.text()))
@example([5e-324, -0.0, 1.7976931348623157e308, 0.1 + 0.2, 2**64, "a folder named \udcff"])
def test_every_value_comes_back_to_the_bit(values):
    assert repr(decode(encode({"values": values}), "a record")) == repr({"values": values})
