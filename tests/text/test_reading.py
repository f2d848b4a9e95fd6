"""Reading training and validation text with a limited vocabulary."""

from asrlm.text.reading import TrainingTextOptions, read_training_corpora


def test_read_training_corpora_limits_validation_text_to_training_vocabulary(tmp_path):
    (tmp_path / "train").write_text("a a a b b c\n")
    (tmp_path / "dev").write_text("c c c b d\n")
    options = TrainingTextOptions(tokenised=True, max_words=2)
    corpus, dev_corpus = read_training_corpora([tmp_path / "train"], options, tmp_path / "dev")
    assert list(corpus.sentences()) == ["a a a b b <unk>"]
    assert list(dev_corpus.sentences()) == ["<unk> <unk> <unk> b <unk>"]
