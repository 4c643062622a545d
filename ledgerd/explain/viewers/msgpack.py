"""MessagePack: its maps, arrays and values."""

from msgspec import msgpack

from ledgerd.explain.viewers.plain import show


def view(data: bytes) -> object:
    return msgpack.Decoder(ext_hook=lambda code, own: {f"extension {code}": bytes(own)}).decode(
        data
    )


if __name__ == "__main__":
    show(view)
