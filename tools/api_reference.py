"""Prints docs/reference.md, from a descriptor set with source information."""

import sys
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

PACKAGE = "gpukeeper.v1"
HEADING = f"""# API reference

Every service and message of `{PACKAGE}`. The [API](api.md) page has what they share. This
page is generated from the protos' comments by `tools/update_reference`."""

Location = tuple[int, ...]


def link(type_name: str) -> str:
    name = type_name.removeprefix(f".{PACKAGE}.")
    if name == type_name:
        return f"`{name.lstrip('.')}`"
    return f"[{name}](#{name.lower().replace('.', '')})"


def type_of(field: FieldDescriptorProto) -> str:
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = link(field.type_name) if field.type_name else scalar
    if field.label == FieldDescriptorProto.LABEL_REPEATED:
        return f"repeated {name}"
    return f"optional {name}" if field.proto3_optional else name


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(" ".join(c.split()) for c in line) + " |" for line in lines)


class FilePage:
    """One proto file's sections, as Markdown paragraphs."""

    def __init__(self, file: FileDescriptorProto) -> None:
        self._file = file
        self._comments = {
            tuple(location.path): location.leading_comments
            for location in file.source_code_info.location
        }

    def paragraphs(self) -> Iterator[str]:
        if not self._file.service:
            yield f"## {Path(self._file.name).name}"
        for i, service in enumerate(self._file.service):
            yield from self._service(service, (FileDescriptorProto.SERVICE_FIELD_NUMBER, i))
        for i, message in enumerate(self._file.message_type):
            yield from self._message(message, (FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER, i))

    def _comment(self, *location: int) -> str:
        text = "\n".join(line.strip() for line in self._comments.get(location, "").splitlines())
        return text.replace("*", "\\*").replace("|", "\\|")

    def _service(self, service: ServiceDescriptorProto, at: Location) -> Iterator[str]:
        yield f"## {service.name}"
        yield self._comment(*at)
        yield table(
            ["Call", "Returns", "Contract"],
            [
                [
                    link(method.input_type).replace("Request]", "]"),
                    ("a stream of " if method.server_streaming else "") + link(method.output_type),
                    self._comment(*at, ServiceDescriptorProto.METHOD_FIELD_NUMBER, i),
                ]
                for i, method in enumerate(service.method)
            ],
        )

    def _message(self, message: DescriptorProto, at: Location, outer: str = "") -> Iterator[str]:
        yield f"### {outer}{message.name}"
        yield self._comment(*at)
        rows = [
            [
                f"`{field.name}`",
                type_of(field),
                self._comment(*at, DescriptorProto.FIELD_FIELD_NUMBER, i),
            ]
            for i, field in enumerate(message.field)
        ]
        yield table(["Field", "Type", "Meaning"], rows) if rows else "No fields."
        for i, enum in enumerate(message.enum_type):
            yield f"#### {outer}{message.name}.{enum.name}"
            yield self._enum(enum, (*at, DescriptorProto.ENUM_TYPE_FIELD_NUMBER, i))
        for i, inner in enumerate(message.nested_type):
            inner_at = (*at, DescriptorProto.NESTED_TYPE_FIELD_NUMBER, i)
            yield from self._message(inner, inner_at, f"{outer}{message.name}.")

    def _enum(self, enum: EnumDescriptorProto, at: Location) -> str:
        rows = [
            [f"`{value.name}`", self._comment(*at, EnumDescriptorProto.VALUE_FIELD_NUMBER, i)]
            for i, value in enumerate(enum.value)
        ]
        return table(["Value", "Meaning"], rows)


def main(descriptors: Path) -> None:
    files = FileDescriptorSet.FromString(descriptors.read_bytes()).file
    ours = sorted(
        (f for f in files if f.package == PACKAGE and f.message_type),
        key=lambda f: (not f.service, f.name),
    )
    paragraphs = [HEADING, *(text for file in ours for text in FilePage(file).paragraphs())]
    print("\n\n".join(filter(None, paragraphs)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
