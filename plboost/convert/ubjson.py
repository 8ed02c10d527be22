"""Universal Binary JSON, as XGBoost writes it. An array of one numeric type comes back as a NumPy array."""

import struct
from typing import Any

import numpy as np

from plboost.trees.strict import require

_FORMATS = {"i": ">b", "U": ">B", "I": ">h", "l": ">i", "L": ">q", "d": ">f", "D": ">d"}
_NUMBERS = {ord(marker): struct.Struct(layout) for marker, layout in _FORMATS.items()}
_DTYPES = {ord(marker): np.dtype(layout) for marker, layout in _FORMATS.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_TEXT, _TYPE, _COUNT, _ARRAY, _ARRAY_END, _OBJECT, _OBJECT_END = b"S$#[]{}"


def loads(content: bytes) -> Any:
    reader = _Reader(content)
    try:
        document = reader.value()
    except (IndexError, struct.error):
        raise ValueError("it is cut short") from None
    require(reader.at == len(content), "it goes on after its end")
    return document


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self.at = content, 0

    def value(self) -> Any:
        marker = self._content[self.at]
        self.at += 1
        if number := _NUMBERS.get(marker):
            self.at += number.size
            return number.unpack_from(self._content, self.at - number.size)[0]
        if marker == _ARRAY:
            return self._array()
        if marker == _TEXT:
            return self._text()
        if marker == _OBJECT:
            fields = {}
            while not self._skips(_OBJECT_END):
                key = self._text()
                fields[key] = self.value()
            return fields
        require(marker in _CONSTANTS, "it is neither JSON nor UBJSON")
        return _CONSTANTS[marker]

    def _skips(self, marker: int) -> bool:
        found = self._content[self.at] == marker
        self.at += found
        return found

    def _length(self, item_bytes: int = 1) -> int:
        length = self.value() if self._content[self.at] in _NUMBERS else None
        if type(length) is not int or length < 0:
            raise ValueError("it is neither JSON nor UBJSON")
        require(length * item_bytes <= len(self._content) - self.at, "it is cut short")
        return length

    def _text(self) -> str:
        length = self._length()
        self.at += length
        return self._content[self.at - length : self.at].decode()

    def _array(self) -> Any:
        if self._skips(_TYPE):
            dtype = _DTYPES.get(self._content[self.at])
            self.at += 1
            if dtype is None or not self._skips(_COUNT):
                raise ValueError("an array's type is unknown")
            length = self._length(dtype.itemsize)
            array = np.frombuffer(self._content, dtype, length, self.at)
            self.at += array.nbytes
            return array
        if self._skips(_COUNT):
            return [self.value() for _ in range(self._length())]
        values = []
        while not self._skips(_ARRAY_END):
            values.append(self.value())
        return values
