import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from products import mtl_groups, mtl_text, product_id

from rsisr.errors import InputError
from rsisr.readers.mtl import parse_mtl

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
syntaxes = st.sampled_from(["txt", "xml", "json"])


@seeded
@given(
    syntaxes,
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.permutations(list(mtl_groups())),
    st.floats(1e-6, 1),
)
def test_level_2_values_win_in_any_syntax_and_order(syntax, newline, encoding, order, scale):
    groups = mtl_groups()
    groups["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"]["REFLECTANCE_MULT_BAND_3"] = repr(scale)
    text = mtl_text({name: groups[name] for name in order}, syntax).replace("\n", newline)
    mtl = parse_mtl(text.encode(encoding), "a")
    assert (mtl.scaling(2), mtl.scaling(3)) == ((2.75e-5, -0.2), (scale, -0.2))
    assert mtl.identity.product_id == product_id()


@seeded
@given(syntaxes, st.floats(0, 0.99))
def test_a_truncated_mtl_is_refused(syntax, share):
    content = mtl_text(mtl_groups(), syntax).encode()
    with pytest.raises(InputError, match=r"^a: is not"):
        parse_mtl(content[: int(len(content) * share)], "a")


@seeded
@given(st.sampled_from([b"", b"<", b"{", b"GROUP = A\n", b'{"a":' * 5000]), st.binary())
def test_other_bytes_are_refused(start, rest):
    with pytest.raises(InputError):
        parse_mtl(start + rest, "a")


@pytest.mark.parametrize("elevation", ["-12.0", "0", "nan"])
def test_a_night_scene_has_no_reflectance(elevation):
    groups = mtl_groups("l8-l1")
    groups["IMAGE_ATTRIBUTES"]["SUN_ELEVATION"] = elevation
    assert parse_mtl(mtl_text(groups).encode(), "a").scaling(2) is None
