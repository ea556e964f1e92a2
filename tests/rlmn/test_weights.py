import pytest
import torch
from safetensors.torch import save_file

from fpmscope.errors import DataError, ErrorCode
from fpmscope.rlmn import weights
from fpmscope.rlmn.network import Architecture, Rlmn
from fpmscope.rlmn.weights import (
    BUILTIN_WEIGHTS_PATH,
    load_network,
    load_tensors,
    save_network,
    save_tensors,
)


def test_the_builtin_weights_are_small_and_trained():
    assert BUILTIN_WEIGHTS_PATH.stat().st_size < 5e6
    assert load_tensors(BUILTIN_WEIGHTS_PATH)[1]["training"]["score"]["amplitude_gain_db"] > 1


def test_weight_keys_are_those_of_the_released_files():
    group_layers = [
        *("modulation", "reduce", "diffusion.steps.0", "diffusion.steps.1"),
        *("attention.0.reduce", "attention.0.restore"),
        *(f"attention.1.{name}" for name in ("reduce", "strided", "coarse", "restore")),
    ]
    layers = ["hints.0", "hints.2", "gains", "shallow", "fuse"]
    expected = {"upsample.weight"}
    for index in range(4):
        layers += [f"groups.{index}.{name}" for name in group_layers]
        expected |= {f"groups.{index}.convolution.weight", f"groups.{index}.diffusion.widths"}
    expected |= {f"{layer}.{name}" for layer in layers for name in ("weight", "bias")}
    tensors, metadata = load_tensors(BUILTIN_WEIGHTS_PATH)
    assert set(tensors) == set(Rlmn(Architecture()).state_dict()) == expected
    assert metadata["architecture"].keys() == Architecture.model_fields.keys()


def test_a_file_stores_its_architecture_and_is_reloaded_when_it_changes(tmp_path):
    path = tmp_path / "w.safetensors"
    for groups in (1, 2):
        network = Rlmn(Architecture(groups=groups, channels=8, attention=False))
        save_network(network, path, {})
        loaded = load_network(path)
        assert loaded.architecture == network.architecture and not loaded.training
        assert torch.equal(loaded.shallow.weight, network.shallow.weight)


def write_flipped_bit(path):
    content = bytearray(BUILTIN_WEIGHTS_PATH.read_bytes())
    content[-1000] ^= 1
    path.write_bytes(content)


def make_weights_writer(tensor_overrides=None, **metadata_overrides):
    def write_weights(path):
        tensors, metadata = load_tensors(BUILTIN_WEIGHTS_PATH)
        save_tensors(path, tensors | (tensor_overrides or {}), metadata | metadata_overrides)

    return write_weights


def write_nan_weights(path):
    network = Rlmn(Architecture(groups=1))
    network.shallow.bias.data[0] = torch.nan
    save_network(network, path, {})


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file|cannot find"),
        (lambda path: path.mkdir(), "not a file"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(BUILTIN_WEIGHTS_PATH.read_bytes()[:-9]), "damaged"),
        (lambda path: torch.save({"a": torch.ones(3)}, path), "not in the safetensors format"),
        (lambda path: save_file({"a": torch.ones(3)}, path), "not written by fpmscope"),
        (write_flipped_bit, "checksum"),
        (make_weights_writer({"shallow.bias": torch.ones(3)}), "layers"),
        (make_weights_writer(architecture={"groups": 1}), "layers"),
        (make_weights_writer(architecture={"channels": 10**9}), "layers"),
        (make_weights_writer(architecture=None), "layers"),
        (write_nan_weights, "not finite"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, write, cause):
    write(path := tmp_path / "w.safetensors")
    with pytest.raises(DataError, match=rf"w\.safetensors: .*({cause})") as caught:
        load_network(path)
    assert caught.value.code == ErrorCode.INVALID_WEIGHTS


def test_weights_of_another_format_are_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", weights.FORMAT_VERSION + 1)
        save_network(Rlmn(Architecture(groups=1)), path := tmp_path / "w.safetensors", {})
    with pytest.raises(DataError, match="another release"):
        load_network(path)
