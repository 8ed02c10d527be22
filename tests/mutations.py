"""Damaging a JSON document in one place."""

from hypothesis import strategies as st

NUMBERS = [-2, -1, 0, 1, 2, 3, 255, 256, 2**31, 2**63, 10**400, 0.5, -1e308]
TEXTS = ["", "\ud800", "0", "log", "softmax", "category", "nested", "pair", "masked", "weekday", "a"]
junk = st.sampled_from([None, True, *NUMBERS, *TEXTS, [], [1], {}])


def mutate(data, document, *favoured):
    """Replace or delete one value. The way down takes a `favoured` key more often than not."""
    holder = document
    while True:
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        likely = [key for key in keys if key in favoured]
        key = data.draw(st.sampled_from(likely if likely and data.draw(st.integers(0, 4)) else keys))
        if not (holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 9))):
            break
        holder = holder[key]
    if data.draw(st.integers(0, 5)):
        holder[key] = data.draw(junk)
    else:
        del holder[key]
