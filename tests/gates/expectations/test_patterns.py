import re

import duckdb
from hypothesis import given, settings
from hypothesis import strategies as st

from kit.gates.expectations.patterns import portable

ATOMS = [*"ab.é-^", r"\w", r"\W", r"\d", r"\s", r"\]", r"\\", r"\n", r"\x00", "[^a]", r"[]\-^]", r"[\D1]"]
patterns = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}{}", "(?:{}|{})", "({})*?{}", "({}){{2,3}}{}", "(?i:{})(?s:{})"]),
        inner,
        inner,
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(
    patterns,
    st.sampled_from(["", "$", r"\Z"]),
    st.lists(st.text("abABéÉ1٣ \n\0]-^\\", max_size=4), min_size=8),
)
def test_a_rewritten_pattern_matches_what_python_matches(pattern, end, texts):
    query = "SELECT list_transform(?, lambda text: regexp_matches(text, ?))"

    (found,) = duckdb.execute(query, [texts, portable(pattern + end)]).fetchone()

    assert found == [bool(re.search(pattern + end, text)) for text in texts]
