from asrlm.acoustic.compact.options import AcousticOptions, resolve_acoustic_hyperparameters


def resolve_for_hours(hours, **options):
    return resolve_acoustic_hyperparameters(AcousticOptions(**options), hours * 3600, subsampling=8)


def test_resolve_acoustic_hyperparameters_scales_with_speech_and_time_budget():
    small = resolve_for_hours(0.7)
    large = resolve_for_hours(100)
    time_limited = resolve_for_hours(100, minutes=5)
    assert time_limited.hidden == small.hidden < large.hidden
    assert small.epochs > large.epochs
    assert small.dropout > large.dropout > time_limited.dropout
