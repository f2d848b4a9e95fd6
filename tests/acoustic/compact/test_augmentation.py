import numpy as np

from asrlm.acoustic.compact.augmentation import augment_features


def test_augment_features_masks_bands_and_frames_unless_strength_is_zero():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 40))
    np.testing.assert_allclose(augment_features(features, 500, 0, rng), features, atol=1e-9)
    is_masked = np.array([augment_features(features, 450, 1, rng) == 0 for _ in range(20)])
    masked_band_fraction = is_masked.all(axis=1).mean()
    masked_frame_fraction = is_masked.all(axis=2).mean()
    assert 0.1 < masked_band_fraction < 0.3
    assert 0.05 < masked_frame_fraction < 0.15
