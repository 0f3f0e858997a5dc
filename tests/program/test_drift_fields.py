from hostcheck.rules.views.fleet.drift_fields import FIELDS


def test_a_field_is_explained_only_by_settings_and_by_fields_that_are_compared_before_it():
    for place, field in enumerate(FIELDS.values()):
        assert {cause for cause in field.explained_by if not cause.startswith("NCCL_")} <= set(list(FIELDS)[:place])
