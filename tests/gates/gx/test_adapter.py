"""The private parts of Great Expectations that the kit uses are still where it looks for them."""

from kit.gates.gx import adapter


def test_expectation_classes_can_be_inspected():
    between = adapter.expectation_class("expect_column_values_to_be_between")

    assert adapter.expectation_class("expect_nothing") is None
    assert adapter.defaults(between)["mostly"] == 1
    assert all(hasattr(between, part) for part in adapter.BEHAVIOUR)
    assert adapter.is_per_row(between.expectation_type) and not adapter.is_per_row("expect_column_to_exist")


def test_a_result_gets_a_page_at_the_path_that_was_promised(tmp_path):
    result = {
        "success": True,
        "results": [],
        "statistics": {},
        "meta": {"validation_time": "20240102T030405Z"},
    }

    with adapter.temporary_context() as context:
        page = adapter.add_result(context, "a-run", "raw.t", result)
        adapter.build_site(context, tmp_path)

    assert "dataContextId" not in (tmp_path / page).read_text("utf-8")
