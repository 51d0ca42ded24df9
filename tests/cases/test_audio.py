import numpy as np
import pytest
import soundfile

from exportproof.cases.audio import read_audio
from exportproof.errors import ExportproofError


def tone(rate, seconds=1):
    time = np.arange(rate * seconds) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * time) ** 2


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100, 48_000])
@pytest.mark.parametrize("gains", [[1.0], [1.5, 0.5]], ids=["mono", "stereo"])
@pytest.mark.parametrize(
    ("suffix", "subtype", "tolerance"),
    [
        ("wav", "PCM_U8", 2e-2),
        ("wav", "PCM_16", 1e-4),
        ("wav", "PCM_24", 1e-5),
        ("wav", "FLOAT", 1e-5),
        ("flac", "PCM_16", 1e-4),
        ("flac", "PCM_24", 1e-5),
        ("ogg", "VORBIS", 3e-2),
        ("mp3", "MPEG_LAYER_III", 3e-2),
    ],
)
def test_any_format_rate_and_layout_gives_the_same_samples(
    tmp_path, suffix, subtype, tolerance, gains, rate
):
    path = tmp_path / f"clip.{suffix}"
    best = {"compression_level": 0, "bitrate_mode": "CONSTANT"} if suffix == "mp3" else {}
    soundfile.write(path, np.outer(tone(rate), gains), rate, subtype, **best)
    samples = read_audio(path, 16_000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples, tone(16_000), atol=tolerance, rtol=0)


def test_contents_decide_the_format(tmp_path):
    soundfile.write(tmp_path / "clip.wav", tone(16_000), 16_000, format="FLAC")
    np.testing.assert_allclose(read_audio(tmp_path / "clip.wav", 16_000), tone(16_000), atol=1e-4)


def test_silence_is_audio(tmp_path):
    soundfile.write(tmp_path / "clip.wav", np.zeros((100, 2)), 16_000)
    assert read_audio(tmp_path / "clip.wav", 16_000).tolist() == [0] * 100


def test_wav_written_to_a_pipe_is_not_truncated(tmp_path):
    path = tmp_path / "clip.wav"
    soundfile.write(path, tone(16_000), 16_000)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    np.testing.assert_allclose(read_audio(path, 16_000), tone(16_000), atol=1e-4)


def mp3_bytes(path, bitrate_mode):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 44_100)
    samples = np.concatenate([np.zeros(44_100), noise])
    soundfile.write(path, samples, 44_100, bitrate_mode=bitrate_mode, compression_level=0.5)
    return path.read_bytes()


def without_length(mp3):
    return mp3.replace(b"Xing", bytes(4), 1).replace(b"Info", bytes(4), 1)


@pytest.mark.parametrize("change", [bytes, without_length])
def test_tagged_mp3_at_a_constant_bitrate_is_read_whole(tmp_path, change):
    path = tmp_path / "clip.mp3"
    id3 = b"ID3\x03\0\0\0\0\x40\0" + bytes(8192)
    path.write_bytes(id3 + change(mp3_bytes(path, "CONSTANT")) + b"TAG" + bytes(125))
    # Without its length, an MP3 keeps the few frames that its encoder added.
    assert 88_200 <= len(read_audio(path, 44_100)) <= 88_200 + 4 * 1152


@pytest.mark.parametrize(
    "change", [without_length, lambda mp3: mp3 * 2], ids=["streamed", "joined"]
)
def test_mp3_that_would_be_read_in_part_is_refused(tmp_path, change):
    path = tmp_path / "clip.mp3"
    path.write_bytes(change(mp3_bytes(path, "VARIABLE")))
    with pytest.raises(ExportproofError, match="cannot be read whole"):
        read_audio(path, 44_100)


def test_flac_that_does_not_state_its_length_is_refused_as_such(tmp_path):
    path = tmp_path / "clip.flac"
    soundfile.write(path, tone(16_000), 16_000)
    data = bytearray(path.read_bytes())
    data[22:26] = bytes(4)
    path.write_bytes(data)
    with pytest.raises(ExportproofError, match="does not state its length"):
        read_audio(path, 16_000)


@pytest.mark.parametrize("kept", [0.6, 0.95])
@pytest.mark.parametrize("suffix", ["wav", "aiff", "flac", "ogg", "mp3"])
def test_truncated_file_is_refused(tmp_path, suffix, kept):
    path = tmp_path / f"clip.{suffix}"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 80_000), 16_000)
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(ExportproofError, match=f"clip.{suffix} is (truncated|damaged)"):
        read_audio(path, 16_000)


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (np.zeros(0), 16_000, "holds no samples"),
        (np.array([0, np.nan]), 16_000, "NaN or infinite"),
        (np.array([0, np.inf]), 16_000, "NaN or infinite"),
        (np.outer(tone(8_000), [1, -1]), 8_000, "cancel to silence"),
        (np.zeros(1), 96_000, "shorter than one sample"),
        (np.zeros(3_601), 1, "the limit is 3,600 s"),
    ],
)
def test_unusable_samples_are_refused(tmp_path, samples, rate, message):
    soundfile.write(tmp_path / "clip.wav", samples, rate, "FLOAT")
    with pytest.raises(ExportproofError, match=f"clip.wav.*{message}"):
        read_audio(tmp_path / "clip.wav", 16_000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "is not WAV"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_file_that_is_no_audio_is_refused(tmp_path, content, message):
    (tmp_path / "clip.wav").write_bytes(content)
    with pytest.raises(ExportproofError, match=f"clip.wav.*{message}"):
        read_audio(tmp_path / "clip.wav", 16_000)


def test_m4a_that_a_table_names_is_refused_with_the_fix(tmp_path):
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(100))
    with pytest.raises(ExportproofError, match=r"\.m4a files .* does not decode .*ffmpeg"):
        read_audio(tmp_path / "a.m4a", 16_000)
