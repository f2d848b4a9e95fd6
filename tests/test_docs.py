"""The Python examples in docs/, executed verbatim."""

import json
import re
from pathlib import Path

import pytest
import soundfile
import torch
import transformers

import asrlm
from asrlm.data.emissions import EmissionsFile
from asrlm.data.presets import MODEL_ALIASES, SMALL_MODEL
from tests import beeps
from tests.helpers import LETTERS, ROOT, SAMPLE_TEXT, make_ambiguous_log_probs

TEXT = "the cat saw a rare bird"
LOG_PROBS = make_ambiguous_log_probs("the cot saw a rare bard", TEXT)
PYTHON_BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
SPECIAL_WORD_COUNT = 3  # <unk>, <s> and </s> come first in a vocabulary.


@pytest.fixture(autouse=True)
def example_files(tmp_path, monkeypatch, ngram):
    """Write the files that the examples name, in a new working directory."""
    monkeypatch.chdir(tmp_path)
    ngram.save("lm.arpa")
    Path("samples").symlink_to(ROOT / "samples")
    Path("tokens.txt").write_text("\n".join(["-", *LETTERS[1:]]))
    words = ngram.vocabulary.words[SPECIAL_WORD_COUNT:]
    Path("lexicon.txt").write_text("".join(f"{word}\t{' '.join(word)} |\n" for word in words))


def run_examples(page_name, **variables):
    """Execute a page's Python blocks in one namespace that starts as variables, and return it."""
    for block in PYTHON_BLOCK.findall((ROOT / "docs" / page_name).read_text()):
        exec(block, variables)
    return variables


@pytest.fixture
def migration_variables(ngram):
    """The namespace after the examples of moving.md."""
    Path("model/language_model").mkdir(parents=True)
    Path("model/alphabet.json").write_text(json.dumps({"labels": LETTERS}))
    ngram.save("model/language_model/lm.arpa")
    return run_examples(
        "moving.md",
        labels=["", " ", *LETTERS[2:]],
        logits=LOG_PROBS,
        batch_logits=LOG_PROBS[None],
        emissions=torch.tensor(LOG_PROBS).repeat(2, 1, 1),
        lengths=torch.tensor([len(LOG_PROBS), 2 * len("the cat")]),
    )


def test_migration_examples_decode_expected_text(migration_variables):
    variables = migration_variables
    assert variables["text"] == variables["texts"][1] == variables["final"].text == TEXT
    assert variables["words"] == [TEXT.split(), ["the", "cat"]]


def test_documented_weight_conversion_reproduces_flashlight_score(migration_variables, ngram):
    flashlight = pytest.importorskip("flashlight.lib.text.decoder", reason="needs flashlight-text")
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    words = ngram.vocabulary.words[SPECIAL_WORD_COUNT:]
    unknown_word_id = len(words)
    blank_id = LETTERS.index("<pad>")
    separator_id = LETTERS.index("|")
    lm = KenLM("lm.arpa", Dictionary([*words, "<unk>"]))
    trie = flashlight.Trie(len(LETTERS), separator_id)
    for word_id, word in enumerate(words):
        trie.insert([LETTERS.index(letter) for letter in f"{word}|"], word_id, 0)
    options = flashlight.LexiconDecoderOptions(
        beam_size=50,
        beam_size_token=len(LETTERS),
        beam_threshold=50,
        lm_weight=1.5,
        word_score=-0.5,
        unk_score=-1e9,
        sil_score=0,
        log_add=False,
        criterion_type=flashlight.CriterionType.CTC,
    )
    flashlight_decoder = flashlight.LexiconDecoder(
        options, trie, lm, separator_id, blank_id, unknown_word_id, [], False
    )
    log_probs = make_ambiguous_log_probs("the cot ", "the cat ")
    expected = flashlight_decoder.decode(log_probs.ctypes.data, *log_probs.shape)[0].score
    actual = migration_variables["decoder"].decode(log_probs).score
    assert actual == pytest.approx(expected, abs=0.01)


def test_python_api_examples_transcribe_sample(monkeypatch):
    monkeypatch.setitem(MODEL_ALIASES, "default", SMALL_MODEL)
    variables = run_examples("python.md")
    for name in ("transcript", "best", "final"):
        assert variables[name].text == SAMPLE_TEXT


def test_subtitle_example_writes_both_formats(monkeypatch):
    beeps.install_beep_network(monkeypatch)
    beeps.save_beeps("talk.wav", TEXT)
    Path("agenda.txt").write_text(TEXT)
    monkeypatch.setitem(MODEL_ALIASES, "default", "model")
    run_examples("subtitles.md")
    assert TEXT in Path("talk.srt").read_text()
    assert Path("talk.vtt").read_text().startswith("WEBVTT")


def test_formats_example_expands_sparse_emissions():
    Path("clips.npz").symlink_to(ROOT / "tests" / "stored" / "version-2" / "emissions.npz")
    assert (run_examples("formats.md")["log_probs"] == EmissionsFile("clips.npz")["one"]).all()


def test_language_model_examples_prune_and_adapt():
    variables = run_examples("language-models.md")
    assert sum(variables["small"].counts) == 20
    assert "dogs" in variables["adapted"]


def test_lattice_examples_build_lattice():
    assert run_examples("lattices.md")["lattice"].mbr().text == "the cat"


def test_combination_examples_vote():
    lattices = [asrlm.combine([text]) for text in ("a cat", "a cot")]
    variables = run_examples("combination.md", lattice=lattices[0], other_lattice=lattices[1])
    assert variables["combined"].best().text == "a cat"


def save_tiny_whisper(directory):
    """Save a random Whisper whose tokens are the words of TEXT."""
    special_tokens = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    tokens = [*(f"Ġ{word}" for word in TEXT.split()), "<|endoftext|>", *special_tokens]
    tokenizer = transformers.WhisperTokenizer(
        vocab={token: index for index, token in enumerate(tokens)},
        merges=[],
        extra_special_tokens=special_tokens,
    )
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = transformers.WhisperConfig(
        vocab_size=len(tokens),
        d_model=8,
        max_target_positions=32,
        begin_suppress_tokens=None,
        decoder_start_token_id=tokens.index(special_tokens[0]),
        **{f"{name}_token_id": tokenizer.eos_token_id for name in ("pad", "bos", "eos")},
        **{f"{part}_{key}": sizes[key] for part in ("encoder", "decoder") for key in sizes},
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig.from_model_config(config)
    model.generation_config.update(
        max_length=10, suppress_tokens=tokenizer.convert_tokens_to_ids(special_tokens)
    )
    model.save_pretrained(directory)
    feature_extractor = transformers.WhisperFeatureExtractor()
    transformers.WhisperProcessor(feature_extractor, tokenizer).save_pretrained(directory)


def save_tiny_masked_lm(directory):
    """Save a random DistilBERT whose tokens are the words of TEXT."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TEXT.split()]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    config = transformers.DistilBertConfig(
        vocab_size=len(tokens), dim=8, hidden_dim=8, n_layers=1, n_heads=1, initializer_range=0.5
    )
    transformers.DistilBertForMaskedLM(config).save_pretrained(directory)


def test_rescoring_examples_rescore_distinct_whisper_beams(run):
    pytest.importorskip("whisper_normalizer", reason="needs the whisper extra")
    torch.manual_seed(0)
    save_tiny_whisper("openai/whisper-base")  # A directory takes precedence over the hub.
    save_tiny_masked_lm("distilbert/distilbert-base-uncased")
    manifest_lines = []
    for name in ("one.wav", "two.wav"):
        soundfile.write(name, torch.randn(16000).numpy() / 10, 16000)
        manifest_lines.append(json.dumps({"audio_filepath": name, "text": TEXT}) + "\n")
    Path("dev.jsonl").write_text("".join(manifest_lines))
    variables = run_examples("rescoring.md")

    assert [len(lattice.nbest(20)) for lattice in variables["lists"]] == [10, 10]
    assert set(variables["best"].scores) == {"graph", "ngram", "spelling", "lstm", "pll"}
    assert (variables["lattice"].best().text, variables["fused"].best().text) == ("a cot", "a cat")
    result = run("rescore", "whisper.jsonl", "--normalise", "whisper", "-o", "rescored.txt")
    assert result.status == 0
    assert "first pass" in result.out
    assert list(asrlm.read_transcripts("rescored.txt").values()) == variables["systems"]["rescored"]

    tokenizer, masked_lm = variables["tokenizer"], variables["masked_lm"]
    expected = 0.0
    for masked_text, index, word in (("[MASK] cat", 1, "the"), ("the [MASK]", 2, "cat")):
        logits = masked_lm(torch.tensor([tokenizer.encode(masked_text)])).logits
        expected += logits[0, index].log_softmax(-1)[tokenizer.vocab[word]].item()
    assert variables["pll"](["the cat", ""]) == pytest.approx([expected, 0], abs=1e-4)
