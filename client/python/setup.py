"""Adds the stubs of the checkout's protos to the package."""

import re
from importlib import metadata, resources
from pathlib import Path

from grpc_tools import protoc
from packaging.requirements import Requirement
from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[2]


class BuildWithStubs(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        imports = [f"-I{ROOT}/proto", f"-I{resources.files('grpc_tools')}/_proto"]
        outputs = [f"--{kind}_out={self.build_lib}" for kind in ("python", "pyi", "grpc_python")]
        protos = sorted(map(str, ROOT.glob("proto/gpukeeper/v1/*.proto")))
        if protoc.main(["protoc", *imports, *outputs, *protos]) != 0:
            raise RuntimeError("protoc has failed. Build from a whole checkout of gpukeeper.")
        Path(self.build_lib, "gpukeeper/v1/__init__.py").touch()


def runtime_libraries() -> list[str]:
    """Stubs refuse to load with libraries that are older than their generator's."""
    return [
        f"{needed.name}{bound}"
        for needed in map(Requirement, metadata.requires("grpcio-tools") or [])
        for bound in needed.specifier
        if needed.name in ("grpcio", "protobuf") and bound.operator == ">="
    ]


setup(
    version=re.findall(r'kVersion = "(.*)"', (ROOT / "common/version.h").read_text())[0],
    install_requires=[*runtime_libraries(), "googleapis-common-protos"],
    cmdclass={"build_py": BuildWithStubs},
)
