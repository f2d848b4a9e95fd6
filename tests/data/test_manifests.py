import pytest

from asrlm import InputError
from asrlm.data.discovery import find_utterances
from asrlm.data.manifests import read_kaldi_data, read_manifest
from asrlm.data.utterance import Utterance


def test_read_manifest_converts_fields_and_skips_invalid_entry(tmp_path):
    manifest_path = tmp_path / "manifest.jsonl"
    manifest_path.write_text(
        '{"audio_filepath": "a.wav", "offset": "1.5", "duration": 2, "speaker_id": 7}\n'
        '{"audio_filepath": "b.wav", "offset": -1}\n'
        '{"audio_filepath": "c.wav", "duration": null, "text": "hello"}\n'
    )
    errors = []
    assert read_manifest(str(manifest_path), errors.append) == [
        Utterance("a", str(tmp_path / "a.wav"), 1.5, 3.5, speaker="7"),
        Utterance("c", str(tmp_path / "c.wav"), text="hello"),
    ]
    assert list(map(str, errors)) == [
        f'{manifest_path}, line 2: "offset" must be a number of seconds >= 0, got -1'
    ]


def test_read_kaldi_data_joins_tables_and_reports_command_once(tmp_path):
    (tmp_path / "wav.scp").write_text("one /audio/one.wav\ntwo sox two.flac -t wav - |\n")
    (tmp_path / "segments").write_text("a one 0 1.5\nb one 2 -1.0 1\nc two 0 1\n")
    (tmp_path / "text").write_text("a hello there\nb\n")
    (tmp_path / "utt2spk").write_text("a anne\n")
    errors = []
    assert read_kaldi_data(str(tmp_path / "wav.scp"), errors.append) == [
        Utterance("a", "/audio/one.wav", 0.0, 1.5, "hello there", "anne"),
        Utterance("b", "/audio/one.wav", 2.0, None, "", channel=2),
    ]
    assert len(errors) == 1
    assert "wav.scp, line 2: two is a command" in str(errors[0])


@pytest.mark.parametrize(
    ("name", "content", "audio_path"),
    [
        ("test.tsv", "client_id\tpath\tsentence\nann\tu1.mp3\ta cat\n", "clips/u1.mp3"),
        ("metadata.csv", "file_name,start,end,transcription\nx/u1.wav,50,52,a cat\n", "x/u1.wav"),
        ("metadata.jsonl", '{"file_name": "u1.wav", "duration": 9, "text": "a cat"}', "u1.wav"),
        ("a.csv", "wav_filename,wav_filesize,transcript\nx\\u1.wav,44,a cat\n", "x/u1.wav"),
        ("metadata.csv", "u1|a cat|a cat\n", "wavs/u1.wav"),
        ("list.txt", "wavs/u1.wav|a cat\n", "wavs/u1.wav"),
        ("a.json", '{"audio_filename": "u1.wav", "text": "a cat"}', "u1.wav"),
        ("a.json", '[{"audio": {"path": "u1.wav"}, "sentence": "a cat"}]', "u1.wav"),
    ],
)
def test_list_of_audio_resolves_its_paths(tmp_path, name, content, audio_path):
    (tmp_path / audio_path).parent.mkdir(exist_ok=True)
    (tmp_path / audio_path).touch()
    (tmp_path / name).write_text(content)
    [utterance] = find_utterances(tmp_path / name)
    assert (utterance.id, utterance.path) == ("u1", str(tmp_path / audio_path))
    assert (utterance.start, utterance.end, utterance.text) == (0, None, "a cat")


def test_table_gives_spans_and_ids(tmp_path):
    (tmp_path / "a.csv").write_text("id;audio;start;end\nx;/a.wav;0;1,5\ny;/a.wav;2;3\n")
    expected = [Utterance("x", "/a.wav", 0, 1.5), Utterance("y", "/a.wav", 2, 3)]
    assert find_utterances(tmp_path / "a.csv") == expected


def test_first_line_of_fairseq_list_is_the_audio_directory(tmp_path):
    (tmp_path / "a.tsv").write_text(f"{tmp_path.parent}\nu1.wav\t16000\nu2.wav\t8000\n")
    paths = [utterance.path for utterance in find_utterances(tmp_path / "a.tsv")]
    assert paths == [str(tmp_path.parent / name) for name in ("u1.wav", "u2.wav")]


def test_table_without_audio_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\nu1,a cat\n")
    with pytest.raises(InputError, match="no column has audio paths"):
        find_utterances(tmp_path / "a.csv")


def test_archive_path_is_resolved_with_its_offset(tmp_path):
    (tmp_path / "wav.ark").touch()
    (tmp_path / "wav.scp").write_text("u1 wav.ark:3\n")
    assert find_utterances(tmp_path) == [Utterance("u1", f"{tmp_path}/wav.ark:3")]
