"""Reads npumem's output with NumPy and with Huawei's code, and prints the result as one line of JSON.

types FOLDER                 checks each TYPE.output.0.npy against TYPE.raw
load FILE...                 the arrays
messages WHEEL FOLDER        checks that each OpMappingInfo is encoded again to the same bytes
convert WHEEL FILE [FLAG...] what msaccucmp makes of a dump file
"""

import importlib
import importlib.util
import json
import runpy
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np


def message_class(wheel: str, proto: str, name: str) -> Any:
    """A message as MindSpore's Ascend plug-in was compiled with it."""
    library = zipfile.ZipFile(wheel).read("mindspore/lib/plugin/libmindspore_ascend.so")
    ending = b"b\x06proto3"
    start = library.index(b"\n" + bytes([len(proto)]) + proto.encode() + b"\x12")
    pool = importlib.import_module("google.protobuf.descriptor_pool").DescriptorPool()
    pool.AddSerializedFile(library[start : library.index(ending, start) + len(ending)])
    factory = importlib.import_module("google.protobuf.message_factory")
    return factory.GetMessageClass(pool.FindMessageTypeByName(name))


def check_types(folder: str) -> int:
    importlib.import_module("ml_dtypes")  # Registers bfloat16 and the 8-bit floats.
    sources = list(Path(folder).glob("*.raw"))
    for source in sources:
        ours = np.load(source.with_suffix(".output.0.npy"))
        theirs = np.fromfile(source, dtype=source.stem).reshape(3, 1000)
        if source.stem.startswith(("bfloat", "float8")):
            theirs = theirs.astype(np.float32)
        np.testing.assert_array_equal(ours, theirs, err_msg=source.stem, strict=True)
    return len(sources)


def load(*files: str) -> list[Any]:
    def finite_or_text(value: Any) -> Any:
        if isinstance(value, list):
            return [finite_or_text(item) for item in value]
        return value if np.isfinite(value) else str(value)

    return [finite_or_text(np.load(file).tolist()) for file in files]


def check_messages(wheel: str, folder: str) -> list[list[int]]:
    mapping = message_class(wheel, "op_mapping_info.proto", "aicpu.dump.OpMappingInfo")
    summaries = []
    for file in sorted(Path(folder).iterdir()):
        message = mapping.FromString(file.read_bytes())
        message.DiscardUnknownFields()
        assert message.SerializeToString() == file.read_bytes(), message
        assert message.HasField("model_id")
        summaries.append([message.flag, len(message.task)])
    return summaries


def convert(wheel: str, file: str, *flags: str) -> list[Any]:
    """Runs msaccucmp. It decodes headers with a CANN library, so that one step uses the descriptor."""
    dump_data = message_class(wheel, "dump_data.proto", "debugger.dump.DumpData")
    to_dict = importlib.import_module("google.protobuf.json_format").MessageToDict

    def decode(parser: Any) -> None:
        content = Path(parser.dump_file_path).read_bytes()
        header = dump_data.FromString(content[8 : 8 + int.from_bytes(content[:8], "little")])
        parser.dump_json_data = to_dict(header, preserving_proto_field_name=True, use_integers_for_enums=True)

    package = importlib.util.find_spec("msprobe")
    assert package and package.submodule_search_locations, "install mindstudio-probe"
    root = Path(package.submodule_search_locations[0], "msaccucmp")
    sys.path.insert(0, str(root))
    importlib.import_module("dump_parse.big_dump_data").BigDumpDataParser._parse_dump_to_json = decode
    with tempfile.TemporaryDirectory() as output:
        sys.argv = ["msaccucmp.py", "convert", "-d", file, "-out", output, *flags]
        try:
            runpy.run_path(str(root / "msaccucmp.py"), run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, f"msaccucmp exited with {stop.code}"
        records = [json.loads(path.read_text()) for path in Path(output).glob("*.json")]
        return records + load(*sorted(map(str, Path(output).glob("*.npy"))))


def main() -> None:
    commands: dict[str, Any] = {
        "types": check_types,
        "load": load,
        "messages": check_messages,
        "convert": convert,
    }
    print(json.dumps(commands[sys.argv[1]](*sys.argv[2:])))


if __name__ == "__main__":
    main()
