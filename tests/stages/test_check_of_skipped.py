import kit


def test_check_reports_a_table_whose_query_is_skipped(project):
    def drafted():
        stage = kit.stage("staging/orders")
        stage.write("staging.orders", stage.sql("SELECT 1 AS id"), key="id")
        return stage

    drafted().publish()
    stage = drafted()
    assert stage.check().results["staging.orders"]["success"]
    assert stage.publish()["staging.orders"].refresh == "skipped"
