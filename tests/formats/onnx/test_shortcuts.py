from onnxscript._framework_apis.torch_2_5 import get_torchlib_ops

from exportproof.formats.onnx.shortcuts import shortcuts


def test_torch_is_given_the_same_functions_without_their_being_compiled():
    with shortcuts():
        quick = get_torchlib_ops()
    assert quick and quick == get_torchlib_ops()
